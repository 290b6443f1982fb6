"""The one place that asks how a scene on disk is stored, and picks its two sources."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pdnet.errors import InputError
from pdnet.formats.clouds import FIRST_SUFFIXES, POINT_SUFFIXES
from pdnet.formats.text import read_meta
from pdnet.scenes.classes import Classes, read_classes
from pdnet.scenes.clicks import CLICKS
from pdnet.scenes.cloud_sources import CloudSource, FileCloud
from pdnet.scenes.frame_files import FolderFrames
from pdnet.scenes.frames import FrameSource
from pdnet.scenes.lifting import LiftedCloud
from pdnet.scenes.reading import Reading
from pdnet.scenes.sweeps import Sweep, SweepCloud, SweepFrames


@dataclass(frozen=True)
class Sources:
    """All that a scene is made of."""

    cloud: CloudSource
    frames: FrameSource = field(default_factory=FrameSource)
    classes: Classes = field(default_factory=Classes.numbered)
    reading: Reading = field(default_factory=Reading)
    meta: dict[str, Any] = field(default_factory=dict)
    clicks: Path | None = None  # where they would be; None if no names of classes are known


def stored_sources(path: Path, classes: Classes | None, reading: Reading) -> Sources:
    """Those of a scene's folder or a bare cloud. See `Scene` for the arguments."""
    folder = path.parent if path.is_file() and path.stem.lower() == 'points' else path
    if folder.parent.name == 'scenes':
        root = folder.parents[1]
        reading = reading.updated(read_meta(root / 'meta.json'), root / 'meta.json')
        with suppress(InputError):  # prediction does without them
            classes = classes or read_classes(root / 'classes.txt')
    classes = classes or Classes.numbered()
    meta = read_meta(folder / 'meta.json') if folder.is_dir() else {}
    reading = reading.updated(meta, folder / 'meta.json', own=True)
    named = classes is not Classes.numbered() and classes is not Classes.numbered(len(classes))
    clicks = folder / CLICKS if named and folder.is_dir() else None
    if path.is_file():  # a scene's own cloud has its settings, also when it is named alone
        return Sources(
            FileCloud(path, classes, reading), FrameSource(), classes, reading, {}, clicks
        )
    if meta.get('sweep') is not None:
        sweep = Sweep.from_json(meta['sweep'], path / 'meta.json')
        return Sources(SweepCloud(sweep), SweepFrames(sweep), classes, reading, meta, clicks)
    frames = FolderFrames(path, classes, meta.get('intrinsics_size'))
    if files := _cloud_files(path):
        cloud = FileCloud(files[0], classes, reading, originals=files[1:])
        return Sources(cloud, frames, classes, reading, meta, clicks)
    return Sources(
        LiftedCloud(path, frames, classes, reading), frames, classes, reading, meta, clicks
    )


def _cloud_files(folder: Path) -> list[Path]:
    """The scene's cloud, if it has one, and then the files that this takes the place of."""
    clouds = sorted(
        path
        for path in folder.iterdir()
        if path.suffix.lower() in POINT_SUFFIXES and not path.name.startswith('.')
    )
    named = [path for path in clouds if path.stem.lower() == 'points']
    if chosen := [path for path in named if path.suffix.lower() in FIRST_SUFFIXES] or named:
        if len(chosen) > 1:
            raise InputError(f'{folder}: has both {chosen[0].name} and {chosen[1].name}; keep one')
        return chosen + [path for path in named if path not in chosen]
    # Text may be anything, and a phone's capture has a mesh beside the depth that is lifted.
    harmless = POINT_SUFFIXES if (folder / 'depth').is_dir() else ('.txt', '.csv')
    for path in clouds:
        if (suffix := path.suffix.lower()) in FIRST_SUFFIXES or suffix not in harmless:
            raise InputError(
                f"{path}: if this is the scene's cloud, name it points{suffix}; if not, move it"
            )
    return []
