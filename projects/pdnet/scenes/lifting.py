"""Points for scenes that have depth images and no point cloud."""

import math
from pathlib import Path

import numpy as np

from pdnet.errors import InputError
from pdnet.scenes import images
from pdnet.scenes.cache import cached_table
from pdnet.scenes.cloud import Cloud, cloud_from_table, find_usable
from pdnet.scenes.frames import Frame
from pdnet.scenes.limits import IGNORE
from pdnet.scenes.pointfiles import point_table

MAX_LIFTED_POINTS = 2_000_000  # a longer sequence is sampled on a coarser pixel grid


def lift_cloud(folder: Path, frames: list[Frame], labels: bool) -> Cloud:
    """A point for each pixel with depth, frame by frame and row by row."""
    frames = [frame for frame in frames if frame.depth_path]
    if not frames:
        raise InputError(
            f'{folder}: no points.ply, .las or .laz, and no posed frame with depth to lift'
        )
    if len(frames) == 1:
        return _lift_frames(folder, frames, labels)

    def build() -> np.ndarray:
        cloud = _lift_frames(folder, frames, labels)
        return point_table(cloud.xyz + cloud.origin, cloud.colour, cloud.labels)

    kinds = ('color', 'depth', 'pose', 'intrinsics', *(['label'] if labels else []))
    patterns = ('intrinsics.txt', 'meta.json', *(f'{kind}/*' for kind in kinds))
    sources = sorted(path for pattern in patterns for path in folder.glob(pattern) if path.exists())
    table = cached_table(folder / ('label' if labels else 'depth'), sources, build)
    return cloud_from_table(table, folder / 'label', frames[0].num_classes)


def _lift_frames(folder: Path, frames: list[Frame], labels: bool) -> Cloud:
    origin = frames[0].pose[:3, 3].copy()
    parts = [
        _lift_frame(frame, origin, MAX_LIFTED_POINTS / len(frames), labels) for frame in frames
    ]
    xyz, colour, label = (
        parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
    )
    if not len(xyz):
        raise InputError(f'{folder / "depth"}: every depth is 0, so the scene has no points')
    return Cloud(xyz, origin, colour, None, label, find_usable(xyz, folder / 'pose'))


def _lift_frame(
    frame: Frame, origin: np.ndarray, budget: float, labels: bool
) -> tuple[np.ndarray, ...]:
    depth = frame.read_depth()
    assert depth is not None
    height, width = depth.shape
    step = math.ceil(math.sqrt(depth.size / budget))
    size = (max(1, width // step), max(1, height // step))
    depth = images.resize_nearest(depth, size)
    columns = (
        frame.lift(depth, origin),
        images.read_colour(frame.colour_path, size).reshape(-1, 3),
        frame.read_label(size).ravel()
        if labels and frame.has_label
        else np.full(depth.size, IGNORE, np.uint8),
    )
    if depth.all():
        return columns
    valid = np.flatnonzero(depth)
    return tuple(column.take(valid, axis=0) for column in columns)
