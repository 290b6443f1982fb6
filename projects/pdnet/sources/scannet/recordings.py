"""A scan's posed images and 2D truth, behind one interface for all layouts."""

import io
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath

import numpy as np

from pdnet.errors import InputError
from pdnet.scenes import images
from pdnet.scenes.calibration import (
    Size,
    best_centred,
    checked_intrinsics,
    checked_pose,
    read_intrinsics,
    read_pose,
    resize_intrinsics,
)
from pdnet.scenes.frames import COLOUR_SUFFIXES, frame_files
from pdnet.sources.scannet import labels
from pdnet.sources.scannet.layouts import ScanFiles
from pdnet.sources.scannet.sens import Record, SensReader

SCORING_SIZE = (640, 480)  # what the official 2D evaluator resizes everything to

_SENSOR_SIZES = ((1296, 968), (640, 480))
_INTRINSICS_FILES = ('intrinsic/intrinsic_color.txt', 'intrinsics_color.txt', 'intrinsic_color.txt')

_Images = tuple[bytes | np.ndarray, bytes | np.ndarray | None]  # colour, depth


@dataclass(frozen=True)
class Shot:
    """A frame that is read only if it is chosen."""

    number: int
    read_pose: Callable[[], np.ndarray | None]  # None where tracking was lost
    read_images: Callable[[], _Images]


@dataclass(frozen=True)
class Recording:
    """The frames of one scan."""

    intrinsics: np.ndarray  # (3, 3) for colour images of `size`
    size: Size
    shots: Iterable[Shot]  # in order; can be walked once
    length: int  # the last frame's number, plus one
    renumbered: bool = False  # a selection whose numbers are not ScanNet's own


@contextmanager
def open_recording(scan: ScanFiles) -> Iterator[Recording]:
    """Open the fullest source of frames that the scan has."""
    if scan.sens:
        with scan.sens.open('rb') as stream:
            yield _from_sens(SensReader(stream, scan.sens), scan.sens)
    elif folder := scan.exported:
        found = [folder / name for name in _INTRINSICS_FILES if (folder / name).is_file()]
        if not found:
            raise InputError(
                f'{folder}: has neither {_INTRINSICS_FILES[0]} nor {_INTRINSICS_FILES[1]}; '
                'intrinsics differ between scans, so export them too'
            )
        yield _from_files(folder / 'color', folder / 'depth', folder / 'pose', found[0])
    elif folder := scan.posed_images:
        yield _from_files(folder, folder, folder, folder / 'intrinsic.txt')
    else:
        raise InputError('no frames: found no .sens file, color/ folder or posed_images/ folder')


@contextmanager
def open_truth(scan: ScanFiles) -> Iterator[Callable[[int], np.ndarray | None]]:
    """Give a function from a frame's number to its classes at `SCORING_SIZE`, or None."""
    if not scan.label_zip:
        paths = _numbered(scan.label_folder, ('.png',)) if scan.label_folder else {}
        yield lambda number: _read_truth(paths[number], paths[number]) if number in paths else None
        return
    try:
        with zipfile.ZipFile(scan.label_zip) as archive:
            stems = {PurePosixPath(name).stem: name for name in archive.namelist()}
            members = {int(stem): name for stem, name in stems.items() if stem.isdecimal()}

            def read(number: int) -> np.ndarray | None:
                if number not in members:
                    return None
                content = io.BytesIO(archive.read(members[number]))
                return _read_truth(content, f'{scan.label_zip}: {members[number]}', raw=True)

            yield read
    except (zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f'{scan.label_zip}: truncated or damaged ({error}); '
            'download it again, or remove it to go without 2D truth'
        ) from error


def _read_truth(file: Path | io.BytesIO, where: object, raw: bool = False) -> np.ndarray:
    """Raw ids need 16 bits, so an 8-bit image holds NYU40 ids."""
    with images.open_image(file, where) as image:
        ids = np.asarray(image)
    if ids.ndim != 2:
        raise InputError(f'{where}: a label image must have one channel')
    ids = images.resize_nearest(ids, SCORING_SIZE)
    if raw or ids.dtype != np.uint8:
        return labels.from_raw(ids)
    if ids.max() > labels.LARGEST_NYU40_ID:
        raise InputError(f'{where}: an 8-bit label image must hold NYU40 ids, but has {ids.max()}')
    return labels.from_nyu40(ids)


def _from_sens(sens: SensReader, path: Path) -> Recording:
    def shot(record: Record) -> Shot:
        where = f'{path}: frame {record.number}'

        def read_images() -> _Images:
            colour = sens.read_colour(record)
            if isinstance(colour, bytes):
                _verify(colour, where, sens.colour_size)
            return colour, sens.read_depth(record)

        return Shot(record.number, partial(checked_pose, record.pose, where), read_images)

    intrinsics = checked_intrinsics(sens.intrinsics, str(path))
    return Recording(intrinsics, sens.colour_size, map(shot, sens.records()), sens.frame_count)


def _from_files(colour: Path, depth: Path, pose: Path, intrinsics_file: Path) -> Recording:
    flat = colour == depth  # posed_images, where a PNG is depth
    colours = _numbered(colour, ('.jpg',) if flat else COLOUR_SUFFIXES)
    depths, poses = _numbered(depth, ('.png',)), _numbered(pose, ('.txt',))
    if not colours:
        raise InputError(f'{colour}: no colour images')
    size = images.image_size(next(iter(colours.values())))

    def read_images(number: int) -> _Images:
        content = colours[number].read_bytes()
        _verify(content, colours[number], size)
        if number not in depths:
            return content, None
        images.read_depth(depths[number])  # refuses a damaged one
        return content, depths[number].read_bytes()

    # Exporters can shrink the images, and leave the intrinsics as they were.
    intrinsics = read_intrinsics(intrinsics_file)
    calibrated = best_centred(intrinsics, (size, *_SENSOR_SIZES))
    shots = [
        Shot(number, partial(read_pose, poses[number]), partial(read_images, number))
        for number in colours
        if number in poses
    ]
    intrinsics = resize_intrinsics(intrinsics, calibrated, size)
    return Recording(intrinsics, size, shots, max(colours) + 1, renumbered=flat)


def _numbered(folder: Path, suffixes: tuple[str, ...]) -> dict[int, Path]:
    paths = frame_files(folder, suffixes).values()
    return {int(path.stem): path for path in paths if path.stem.isdecimal()}


def _verify(content: bytes, where: object, size: Size) -> None:
    """Decode a colour image that is about to be copied, as cheaply as its format allows."""
    with images.open_image(io.BytesIO(content), where) as image:
        if image.size != size:
            raise InputError(f'{where}: the image is not {size[0]}x{size[1]}, as the others are')
        image.draft('L', (1, 1))
        image.load()
