"""Descriptions on disk, by what they were made from. Those used longest ago make room."""

import os
import threading
import zipfile
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path

import numpy as np
import torch

from pdnet.errors import InputError
from pdnet.files import clear_leftovers, scratch
from pdnet.labelling.description import VERSION, Description, Progress, describe
from pdnet.labelling.graph import Graph
from pdnet.labelling.kernel import Features
from pdnet.progress import show_progress
from pdnet.scenes import Cloud, Frame, Scene
from pdnet.scenes.cache import cache_root, file_version
from pdnet.tree import tensors_of

_GIGABYTES = '10'
_MAKING = threading.Lock()  # one at a time, which bounds the memory and spares a second making


def described(
    scene: Scene,
    cloud: Cloud,
    device: torch.device,
    voxel_size: float = 0,
    progress: Progress | None = None,
) -> Description:
    """`describe`, once for a scene's points and frames. Its labels and its name do not matter."""
    path, limit = _entry(scene, cloud, voxel_size), _limit()
    if (found := _read(path, device)) is not None:
        return found
    with _MAKING:
        if (found := _read(path, device)) is None:
            with show_progress('view') as show:
                found = describe(scene, cloud, voxel_size, device, progress or show)
            with suppress(OSError, InputError):  # which only costs time
                _write(path, found, limit)
    return found


def _limit() -> float:
    text = os.environ.get('PDNET_CACHE_GB') or _GIGABYTES
    try:
        return 1e9 * float(text)
    except ValueError:
        raise InputError(f'PDNET_CACHE_GB must be a number, not {text!r}') from None


def _entry(scene: Scene, cloud: Cloud, voxel_size: float) -> Path:
    settings = VERSION, voxel_size or 0, os.environ.get('PDNET_ENCODER'), scene.sources.cloud.lifted
    key = blake2b(repr((settings, cloud.checksums(labels=False))).encode(), digest_size=16)
    for frame in scene.frames:
        key.update(frame.projection((1, 1), cloud.origin).tobytes() + _pixels(frame))
    return cache_root() / 'descriptions' / f'{key.hexdigest()}.npz'


def _pixels(frame: Frame) -> bytes:
    """What changes whenever they do."""
    if files := frame.images.files:
        return repr([(path.name, file_version(path)) for path in files]).encode()
    depth = frame.read_depth()
    return frame.images.colour(frame.size).tobytes() + (b'' if depth is None else depth.tobytes())


def _read(path: Path, device: torch.device) -> Description | None:
    try:
        with np.load(path) as stored:  # a zip file, whose checksums are verified
            image, shape, place, scene, near, weight, *rest = (
                torch.from_numpy(each).to(device) for each in stored.values()
            )
    except (OSError, ValueError, EOFError, NotImplementedError, zipfile.BadZipFile):
        return None
    with suppress(OSError):
        os.utime(path)
    return Description(Features(image, shape, place, scene), Graph(near, weight), *rest)


def _write(path: Path, description: Description, limit: float) -> None:
    arrays = [each.cpu().numpy() for each in tensors_of(description)]
    if (room := limit - sum(each.nbytes for each in arrays)) < 0:
        return
    clear_leftovers(path.parent)
    entries = [(each.stat(), each) for each in path.parent.glob('[!.]*.npz')]
    for status, entry in sorted(entries, key=lambda each: -each[0].st_mtime):
        if (room := room - status.st_size) < 0:
            entry.unlink(missing_ok=True)
    with scratch(path) as partial:
        np.savez(partial, *arrays)
        partial.replace(path)
