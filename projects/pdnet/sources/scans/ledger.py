"""Which scene each source has become, so that a later run adds scans and destroys nothing.

A scene's `meta.json` records where it came from, a digest of that, and a digest of itself.
"""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path
from typing import Any

from pdnet.errors import InputError
from pdnet.files import checksum
from pdnet.formats.clouds import POINT_SUFFIXES, open_cloud
from pdnet.formats.text import folded, read_meta
from pdnet.scenes.clicks import CLICKS
from pdnet.scenes.frame_names import COLOUR_SUFFIXES
from pdnet.scenes.scene import scene_ids
from pdnet.sources.scans.listing import files_below, folder_name
from pdnet.sources.scans.source import Source

KEY = 'imported'

_GENERIC = ('points', 'cloud', 'fused', 'point_cloud', 'pointcloud', 'export', 'textured_output')


@dataclass(frozen=True)
class Entry:
    """A source, and the scene that it is to become."""

    source: Source
    folder: Path
    settings: Mapping[str, Any]  # the flags of this run, over those of earlier ones
    stamp: str

    def record(self, written: Path, settings: Mapping[str, Any], found: Mapping[str, Any]) -> dict:
        """What `meta.json` keeps beside the `settings` of a scene whose files are in `written`."""
        state = dict(
            origin=str(self.source.path.resolve()),
            flags=self.settings,
            chosen={part: str(path.resolve()) for part, path in self.source.chosen.items()},
            stamp=self.stamp,
            content=_content(self.source),
            scene=_state(written, settings),
        )
        return {'source': 'scans', KEY: state | dict(found)}

    def require_replaceable(self) -> None:
        """Refuse to lose what was done to the scene since its import."""
        meta = read_meta(self.folder / 'meta.json')
        settings = {key: value for key, value in meta.items() if key not in ('source', KEY)}
        if self.folder.exists() and meta.get(KEY, {}).get('scene') != _state(self.folder, settings):
            raise InputError(
                f'{self.source.path} or its flags have changed, but {self.folder} was edited since '
                'its import and is kept. To import it afresh, move that scene out of the root; to '
                "change only a setting, edit the scene's meta.json"
            )

    def make_room(self) -> list[str]:
        """Move an earlier import aside: its source is gone, and may have been another scan."""
        self.require_replaceable()  # once more, as the import took time
        if not self.folder.exists():
            return []
        places = (self.folder.parents[1] / 'replaced' / f'{self.folder.name}_{n}' for n in count(1))
        aside = next(place for place in places if not place.exists())
        aside.parent.mkdir(exist_ok=True)
        shutil.move(self.folder, aside)
        return [f'its source or flags have changed; the earlier scene is now {aside}']


class Ledger:
    """The scenes of a root, as they were when a run began."""

    def __init__(self, root: Path) -> None:
        self._scenes = root / 'scenes'
        self.records: dict[str, dict[str, Any]] = {}
        ids = scene_ids(root) if self._scenes.is_dir() else []
        for scene in ids:
            with suppress(InputError, KeyError):
                self.records[scene] = read_meta(self._scenes / scene / 'meta.json')[KEY]
        self.origins = self._by('origin')
        self._taken = set(map(folded, ids))

    def place(self, source: Source, flags: Mapping[str, Any]) -> tuple[Entry, bool]:
        """Where a source goes, and whether it is there already."""
        scene = self.origins.get(str(source.path.resolve()))
        chosen = self.records[scene].get('chosen', {}) if scene else {}
        earlier = {part: Path(path) for part, path in chosen.items()}
        source = source.choosing(earlier | {k: v.resolve() for k, v in source.chosen.items()})
        stamp = _digest(map(_stamp, _files(source)))
        same = scene is not None and self.records[scene].get('stamp') == stamp
        if not same and self.records and (scene or self._may_have_moved(source)):
            twin = self._by('content').get(content := _content(source))
            scene = scene or twin
            same = scene is not None and self.records[scene].get('content') == content
        before = self.records[scene].get('flags', {}) if scene else {}
        scene = scene or self._new_id(source)
        entry = Entry(source, self._scenes / scene, before | dict(flags), stamp)
        return entry, same and entry.settings == before and source.chosen == earlier

    def _by(self, key: str) -> dict[Any, str]:
        return {record.get(key, ''): scene for scene, record in self.records.items()}

    def _may_have_moved(self, source: Source) -> bool:
        return source.path.resolve().name in {Path(origin).name for origin in self.origins}

    def _new_id(self, source: Source) -> str:
        """Its own name if that is free, or else one with its folder or its format."""
        path = Path(os.path.abspath(source.path))
        name, above = folder_name(path) if path.is_dir() else path.stem, path.parent.name
        names = [above] * (name.lower() in _GENERIC) + [name]
        if any(path.with_suffix(end).is_file() for end in POINT_SUFFIXES if end != path.suffix):
            names.append(f'{name}_{path.suffix[1:]}')
        names.append(f'{above}_{name}')
        plain = (_plain(each) for each in chain(names, (f'{name}_{n}' for n in count(2))))
        scene = next(each for each in plain if each and folded(each) not in self._taken)
        self._taken.add(folded(scene))
        return scene


def _plain(name: str) -> str:
    """Fit for a folder, and for a line of a split file."""
    return re.sub(r'[\\\x00-\x1f\ud800-\udfff]', '_', name).lstrip('.#_ ').rstrip('. ')


def _files(source: Source) -> list[Path]:
    """All that it may be made from."""
    clouds = [*source.clouds, *(source.class_files.parts if source.class_files else ())]
    files = set(clouds)
    for cloud in clouds:
        with suppress(InputError):
            files.update(open_cloud(cloud).companions)
    if source.cameras:
        files.update(file for file in files_below(source.path, 5) if _feeds(file))
    return sorted(files)


def _feeds(path: Path) -> bool:
    return path.suffix.lower() in (*COLOUR_SUFFIXES, '.json', '.bin', '.txt', '.npy')


def _stamp(path: Path) -> tuple[str, int, int]:
    status = path.stat()
    return path.name, status.st_size, status.st_mtime_ns


def _content(source: Source) -> str:
    """The same for a copy. Photos and depth maps count by name and size, and all else by bytes."""

    def summary(path: Path) -> object:
        if path.suffix.lower() in (*COLOUR_SUFFIXES, '.npy') or 'stereo' in path.parts[-4:]:
            return _stamp(path)[:2]
        return path.name, checksum(path)

    return _digest(map(summary, _files(source)))


def _state(scene: Path, settings: Mapping[str, Any]) -> str:
    files = [
        path for path in files_below(scene, 5) if path not in (scene / 'meta.json', scene / CLICKS)
    ]
    return _digest([json.dumps(settings, sort_keys=True), *map(_stamp, files)])


def _digest(parts: Iterable[object]) -> str:
    return hashlib.sha256(repr(list(parts)).encode()).hexdigest()[:16]
