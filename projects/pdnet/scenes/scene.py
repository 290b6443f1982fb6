"""One scene, and the folder that holds a set of them."""

import os
from functools import cached_property
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np

from pdnet.errors import InputError
from pdnet.scenes.cloud import Cloud, cloud_from_table
from pdnet.scenes.frames import COLOUR_SUFFIXES, Frame, find_frames, frame_files
from pdnet.scenes.images import read_label
from pdnet.scenes.lifting import lift_cloud
from pdnet.scenes.limits import IGNORE
from pdnet.scenes.pointfiles import POINT_SUFFIXES, read_point_table
from pdnet.scenes.sweeps import Sweep
from pdnet.scenes.text import check_id, read_classes, read_ids, read_meta
from pdnet.scenes.write import UNPOSED


class Scene:
    """A scene's folder, or a bare point-cloud file. Nothing is read until it is asked for.

    With `num_classes`, a label that is neither a class nor IGNORE is an error when it is read.
    """

    def __init__(self, path: str | Path, num_classes: int | None = None) -> None:
        self.path = Path(os.path.abspath(path))
        self.num_classes = num_classes
        if not self.path.exists():
            raise InputError(f'{path}: no such scene')
        self._bare = self.path.is_file()
        self.id = self.path.stem if self._bare else self.path.name

    def __repr__(self) -> str:
        return f'Scene({str(self.path)!r})'

    @cached_property
    def meta(self) -> dict[str, Any]:
        """What an importer had to remember: the content of `meta.json`."""
        return read_meta(self.path / 'meta.json')

    @property
    def sweep(self) -> Sweep | None:
        """The LiDAR sweep that `meta.json` points to, if the scene is only an index."""
        entry = self.meta.get('sweep')
        return None if entry is None else Sweep.from_json(entry, self.path / 'meta.json')

    @cached_property
    def points_path(self) -> Path | None:
        """The point-cloud file; None where the points are lifted from depth."""
        if self._bare:
            return self.path
        if sweep := self.sweep:
            return sweep.points
        clouds = sorted(
            path
            for path in self.path.iterdir()
            if path.suffix.lower() in POINT_SUFFIXES and not path.name.startswith('.')
        )
        named = [path for path in clouds if path.stem.lower() == 'points']
        if len(named) > 1:
            raise InputError(f'{self.path}: has both {named[0].name} and {named[1].name}; keep one')
        if clouds and not named:
            wanted = f'points{clouds[0].suffix.lower()}'
            raise InputError(
                f"{clouds[0]}: if this is the scene's cloud, name it {wanted}; if not, move it"
            )
        return named[0] if named else None

    @property
    def frames(self) -> list[Frame]:
        """The frames that have a pose, in numeric order."""
        return self._frames[0]

    @property
    def lost_frames(self) -> list[str]:
        """The names of the images in `color/` whose pose is absent or not finite."""
        return self._frames[1]

    @cached_property
    def unposed(self) -> 'Scene':
        """The images without a pose, as a scene that an image branch can label on its own."""
        lost = set(self.lost_frames)
        colours = frame_files(self.path / 'color', COLOUR_SUFFIXES).values() if lost else ()
        apart = frame_files(self.path / UNPOSED, COLOUR_SUFFIXES).values()
        return _Unposed(self.path, [*(path for path in colours if path.stem in lost), *apart])

    @cached_property
    def has_labels(self) -> bool:
        """Whether any point has a label. Reads as little as it can."""
        if sweep := self.sweep:
            return sweep.labels is not None
        if self.points_path is None:
            paths = [
                frame.label_path for frame in self.frames if frame.label_path and frame.depth_path
            ]
            return any(_any_label(read_label(path, None)) for path in paths)
        table = read_point_table(self.points_path)
        if 'label' not in (table.dtype.names or ()):
            return False
        return _any_label(table['label'][:1024]) or _any_label(table['label'])

    def read_cloud(self, labels: bool = True) -> Cloud:
        """Read the points. With `labels=False` the labels are not looked at, and all IGNORE."""
        if self.points_path is None:
            return lift_cloud(self.path, self.frames, labels)
        sweep = self.sweep
        table = sweep.read_table(labels) if sweep else read_point_table(self.points_path)
        return cloud_from_table(table, self.points_path, self.num_classes, labels)

    @cached_property
    def _frames(self) -> tuple[list[Frame], list[str]]:
        if sweep := self.sweep:
            return sweep.frames(self.num_classes), []
        match self.meta.get('intrinsics_size'):
            case None:
                return find_frames(self.path, self.num_classes, None)
            case [int(width), int(height)] if min(width, height) > 0:
                return find_frames(self.path, self.num_classes, (width, height))
        raise InputError(f'{self.path / "meta.json"}: intrinsics_size must be [width, height]')


class _Unposed(Scene):
    """Images, and one point that lies behind all their cameras."""

    def __init__(self, path: Path, colours: list[Path]) -> None:
        super().__init__(path)
        self._frames = [Frame(each.stem, np.eye(4), np.eye(3), each) for each in colours], []

    def read_cloud(self, labels: bool = True) -> Cloud:
        xyz, colour = np.zeros((1, 3), np.float32), np.zeros((1, 3), np.uint8)
        return Cloud(xyz, np.array([0, 0, -1.0]), colour, None, np.full(1, IGNORE, np.uint8))


class SceneFolder:
    """A root with `classes.txt`, `scenes/` and perhaps `splits/`."""

    def __init__(self, root: str | Path) -> None:
        self.root = Path(root)
        if not (self.root / 'scenes').is_dir():
            cause = 'it has no scenes/ folder' if self.root.exists() else 'it does not exist'
            raise InputError(f'{root}: not a scene folder: {cause}; `pdnet prepare` makes one')
        self.classes = read_classes(self.root / 'classes.txt')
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

    def scene(self, scene_id: str) -> Scene:
        check_id(scene_id, self.root)
        return Scene(self.root / 'scenes' / scene_id, len(self.classes))


def scene_ids(root: Path) -> list[str]:
    """The sorted ids of the scenes under `root`. Hidden folders are unfinished or not ours."""
    with os.scandir(root / 'scenes') as entries:
        return sorted(
            e.name for e in entries if e.is_dir() and not e.name.startswith(('.', '__MACOSX'))
        )


def _any_label(values: np.ndarray) -> bool:
    return bool(((values >= 0) & (values != IGNORE)).any())
