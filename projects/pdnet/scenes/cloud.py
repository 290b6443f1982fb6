"""A scene's points as the networks take them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pdnet.errors import InputError
from pdnet.scenes.images import checked_labels
from pdnet.scenes.limits import IGNORE, MAX_EXTENT
from pdnet.scenes.pointfiles import RGB, XYZ

_GREY = 128
_NEAR = 100.0  # metres from the origin within which no point is an outlier
_OUTLIER_FACTOR = 10  # beyond that, times the distance that holds 95% of the points
_ORIGIN_SAMPLE = 512


@dataclass(frozen=True)
class Cloud:
    """Every point of a scene, in its file's order. World coordinates are `xyz + origin`."""

    xyz: np.ndarray  # (N, 3) float32, metres
    origin: np.ndarray  # (3,) float64
    colour: np.ndarray  # (N, 3) uint8, mid grey where the file has none
    intensity: np.ndarray | None  # (N,) float32, from 0 to 1 if the file has counts
    labels: np.ndarray  # (N,) uint8, IGNORE for none
    usable: np.ndarray | None = None  # (N,) bool, False if not finite or far out; None if all are

    def __len__(self) -> int:
        return len(self.xyz)

    def sample(self, at_most: int) -> np.ndarray:
        """Sorted indices of the usable points, or of a fixed random draw of them."""
        usable = np.arange(len(self)) if self.usable is None else np.flatnonzero(self.usable)
        if len(usable) <= at_most:
            return usable
        return np.sort(np.random.default_rng(0).choice(usable, at_most, replace=False))


def cloud_from_table(
    table: np.ndarray, path: Path, num_classes: int | None, labels: bool = True
) -> Cloud:
    """Convert a point table. `path` names it in errors; `labels=False` leaves its labels unread.

    The origin is a median point, so a scene gives the same `xyz` wherever on Earth it lies.
    """
    names = table.dtype.names or ()
    origin = _median_point(table, path)
    xyz = np.empty((len(table), 3), np.float32)
    with np.errstate(over='ignore', invalid='ignore'):
        for axis, name in enumerate(XYZ):
            # The origin is one of the file's own values, so its own type holds it exactly.
            exact = np.result_type(table.dtype[name], np.float32)
            np.subtract(
                table[name], exact.type(origin[axis]), out=xyz[:, axis], casting='same_kind'
            )
    return Cloud(
        xyz=xyz,
        origin=origin,
        colour=_colour(table) if set(RGB) <= set(names) else np.full(xyz.shape, _GREY, np.uint8),
        intensity=_intensity(table) if 'intensity' in names else None,
        labels=checked_labels(table['label'], num_classes, path)
        if labels and 'label' in names
        else np.full(len(xyz), IGNORE, np.uint8),
        usable=find_usable(xyz, path),
    )


def find_usable(xyz: np.ndarray, path: Path) -> np.ndarray | None:
    """Mark the points that are finite and no far outliers; None if that is all of them."""
    if xyz.min() >= -_NEAR and xyz.max() <= _NEAR:
        return None
    x, y, z = np.abs(xyz.T)
    reach = np.maximum(np.maximum(x, y), z)
    bulk = float(np.quantile(reach[np.isfinite(reach)], 0.95, method='lower'))
    usable = reach <= max(_NEAR, _OUTLIER_FACTOR * min(bulk, 1e30))
    extent = max(float(column[usable].max()) - float(column[usable].min()) for column in xyz.T)
    if extent > MAX_EXTENT:
        raise InputError(
            f'{path}: the points span {extent:,.0f} m and the limit is {MAX_EXTENT:,.0f} m; '
            'are they in millimetres, not metres?'
        )
    return None if usable.all() else usable


def _median_point(table: np.ndarray, path: Path) -> np.ndarray:
    for rows in (table[:: max(1, len(table) // _ORIGIN_SAMPLE)], table):
        points = np.stack([rows[axis] for axis in XYZ]).astype(np.float64)
        points = points[:, np.isfinite(points).all(axis=0)]
        if points.size:
            middle = points.shape[1] // 2
            return np.partition(points, middle, axis=1)[:, middle].copy()
    raise InputError(f'{path}: no point has finite coordinates')


def _intensity(table: np.ndarray) -> np.ndarray:
    """Whole numbers, which are all that LAS can hold, are taken as 8-bit or 16-bit counts."""
    values = np.nan_to_num(table['intensity'].astype(np.float32), False, 0, 0, 0)
    peak = values.max()
    if peak > 1 and (values == np.rint(values)).all():
        values /= 255 if peak <= 255 else max(peak, 65535)
    return values


def _colour(table: np.ndarray) -> np.ndarray:
    """Colour as uint8. Tools put 8-bit values in wider fields, so the values tell the range."""
    colour = np.stack([table[channel] for channel in RGB], axis=1)
    if colour.dtype == np.uint8:
        return colour
    colour = np.nan_to_num(colour, False, 0, 0, 0)
    peak = colour.max()
    if peak == 0:  # a LAS point format with colour fields that were never filled
        return np.full(colour.shape, _GREY, np.uint8)
    if peak > 255:
        colour = colour // 256
    elif colour.dtype.kind == 'f':
        colour = np.rint(colour * 255 if peak <= 1 else colour)
    return colour.clip(0, 255).astype(np.uint8)
