"""One scene, and the folder that holds a set of them."""

import os
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np

from pdnet.errors import InputError
from pdnet.formats.text import check_id, read_ids
from pdnet.limits import IGNORE
from pdnet.scenes.classes import Classes, read_classes
from pdnet.scenes.clicks import Click, read_clicks
from pdnet.scenes.cloud import Cloud
from pdnet.scenes.cloud_sources import NoCloud
from pdnet.scenes.frames import Frame, FrameSource
from pdnet.scenes.locating import Locator
from pdnet.scenes.plausibility import check_extent, check_plausible
from pdnet.scenes.reading import Reading
from pdnet.scenes.storage import Sources, stored_sources


class Scene:
    """A cloud source and a frame source, in metres with z up. Nothing is read until it is needed.

    Args:
        path: A scene's folder or a bare point-cloud file. With `sources`, only a name.
        classes: What its labels mean, or how many there are. By default, those of its root.
        reading: How to read the cloud, where neither it nor a `meta.json` says.
        sources: What the scene is made of, if it is not stored at `path`.
    """

    def __init__(
        self,
        path: str | Path,
        classes: Classes | int | None = None,
        reading: Reading | None = None,
        *,
        sources: Sources | None = None,
    ) -> None:
        self.path = Path(path if sources else os.path.abspath(path))
        if sources is None and not self.path.exists():
            raise InputError(f'{path}: no such scene')
        self.id = self.path.stem if self.path.is_file() else self.path.name
        self._classes = Classes.numbered(classes) if isinstance(classes, int) else classes
        self._reading, self._sources, self._checked = reading or Reading(), sources, False

    def __repr__(self) -> str:
        return f'Scene({str(self.path)!r})'

    @cached_property
    def sources(self) -> Sources:
        return self._sources or stored_sources(self.path, self._classes, self._reading)

    @property
    def meta(self) -> dict[str, Any]:
        """The content of `meta.json`: settings, and what an importer had to remember."""
        return self.sources.meta

    @cached_property
    def frames(self) -> list[Frame]:
        """The frames that have a pose, in order."""
        frames = self.sources.frames.posed()
        return frames and self.sources.cloud.axes.place(frames)

    @cached_property
    def unposed(self) -> 'Scene':
        """The images without a pose, as a scene of no points for an image branch to label."""
        return Scene(self.path, sources=Sources(NoCloud(), _Listed(self.sources.frames.unposed())))

    @cached_property
    def has_labels(self) -> bool:
        """Whether any point has a label or a click. Those that cannot be read count."""
        with suppress(InputError):
            if not self.read_clicks():
                return self.sources.cloud.has_labels()
        return True

    def read_clicks(self) -> list[Click]:
        path = self.sources.clicks
        return read_clicks(path).clicks if path else []

    def find_clicks(self, cloud: Cloud) -> tuple[np.ndarray, np.ndarray]:
        """The clicked points of its cloud, and their labels."""
        clicks, sources = self.read_clicks(), self.sources
        return Locator(cloud, sources.cloud.axes).resolve(clicks, sources.classes, sources.clicks)

    def read_given(self) -> Cloud:
        """Its cloud with the labels that a person put there, and none that a prediction left."""
        cloud, guessed = self.read_cloud(clicks=False), self.sources.cloud.guessed()
        if guessed is None:
            return cloud
        return replace(cloud, labels=np.where(guessed, np.uint8(IGNORE), cloud.labels))

    def read_cloud(self, labels: bool = True, clicks: bool = True) -> Cloud:
        """Read the points. With `labels=False` the labels are not looked at, and all IGNORE.

        Otherwise a clicked point has the class of its click, unless `clicks` is off.
        """
        source = self.sources.cloud
        cloud = source.read(labels)
        if not self._checked:
            poses = []
            with suppress(InputError):  # a fault of the frames is theirs to report
                poses = [frame.pose for frame in self.frames]
            check_extent(cloud, source.axes, source.where)
            check_plausible(cloud, source.axes, poses, source.where)
            self._checked = True
        if labels and clicks and len((found := self.find_clicks(cloud))[0]):
            cloud = replace(cloud, labels=cloud.labels.copy())
            cloud.labels[found[0]] = found[1]
        return cloud.without(self.sources.reading.without)


class _Listed(FrameSource):
    def __init__(self, frames: list[Frame]) -> None:
        self._frames = frames

    def posed(self) -> list[Frame]:
        return self._frames


class SceneFolder:
    """A root with `classes.txt`, `scenes/` and perhaps `splits/`."""

    def __init__(self, root: str | Path) -> None:
        self.root = Path(root)
        if not (self.root / 'scenes').is_dir():
            cause = 'it has no scenes/ folder' if self.root.exists() else 'it does not exist'
            raise InputError(f'{root}: not a scene folder: {cause}; `pdnet prepare` makes one')
        self.class_list = read_classes(self.root / 'classes.txt')
        self.classes = self.class_list.names
        self.ids = scene_ids(self.root)
        if not self.ids:
            raise InputError(
                f'{self.root / "scenes"}: no scenes; each needs a folder of its own here'
            )

    def split(self, name: str) -> list[str] | None:
        """The ids in `splits/NAME.txt`, or None where there is no such file."""
        path = self.root / 'splits' / f'{name}.txt'
        if not path.exists():
            return None
        # File systems and editors disagree on whether an accent is a character of its own.
        on_disk = {normalize('NFC', scene_id): scene_id for scene_id in self.ids}
        ids = [on_disk.get(normalize('NFC', listed), listed) for listed in read_ids(path)]
        if unknown := sorted(set(ids) - set(self.ids)):
            more = f' (and {len(unknown) - 1} more)' if len(unknown) > 1 else ''
            raise InputError(
                f'{path}: {unknown[0]!r}{more} is not a scene in {self.root / "scenes"}'
            )
        return ids

    def training_ids(self) -> list[str]:
        """Those of `train.txt`, or else all that neither `val.txt` nor `test.txt` lists."""
        if (listed := self.split('train')) is not None:
            return listed
        held_out = {*(self.split('val') or ()), *(self.split('test') or ())}
        return [scene for scene in self.ids if scene not in held_out]

    def labelled_ids(self) -> list[str]:
        """The training scenes whose clouds have labels, or those of them in `labelled.txt`."""
        ids, listed = self.training_ids(), self.split('labelled')
        if strays := sorted(set(listed or ()) - set(ids)):
            raise InputError(f'splits/labelled.txt lists {strays[0]}, which is no training scene')
        ids = ids if listed is None else listed
        return [scene for scene in ids if self.scene(scene).sources.cloud.has_labels()]

    def scene(self, scene_id: str) -> Scene:
        check_id(scene_id, self.root)
        return Scene(self.root / 'scenes' / scene_id, self.class_list)


def scene_ids(root: Path) -> list[str]:
    """The sorted ids of the scenes under `root`. Hidden folders are unfinished or not ours."""
    with os.scandir(root / 'scenes') as entries:
        return sorted(
            e.name for e in entries if e.is_dir() and not e.name.startswith(('.', '__MACOSX'))
        )
