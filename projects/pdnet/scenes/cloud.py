"""A scene's points as the networks take them."""

import zlib
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from pdnet.errors import InputError
from pdnet.formats.table import CHUNK, XYZ
from pdnet.limits import IGNORE
from pdnet.scenes.axes import Axes
from pdnet.scenes.fields import colour_of, intensity_of

_GREY = 128
_NEAR = 100.0  # metres from the origin within which no point is an outlier
_OUTLIER_FACTOR = 10  # beyond that, times the distance that holds 95% of the points
_ORIGIN_SAMPLE = 512


@dataclass(frozen=True)
class Cloud:
    """Every point of a scene, in its file's order, in metres with z up.

    World coordinates, which the frames' poses share, are `xyz + origin`.
    """

    xyz: np.ndarray  # (N, 3) float32
    origin: np.ndarray  # (3,) float64
    colour: np.ndarray  # (N, 3) uint8, mid grey where the file has none
    intensity: np.ndarray | None  # (N,) float32, from 0 to 1 if the file has counts
    labels: np.ndarray  # (N,) uint8, IGNORE for none
    usable: np.ndarray | None = None  # (N,) bool, False if not finite or far out; None if all are

    def __len__(self) -> int:
        return len(self.xyz)

    def sample(self, at_most: int) -> np.ndarray:
        """Sorted indices of the usable points, or of a fixed random draw of them."""
        count = len(self) if self.usable is None else int(self.usable.sum())
        rows = np.arange(min(count, at_most))
        if count > at_most:
            rows = np.sort(np.random.default_rng(0).choice(count, at_most, replace=False))
        return rows if self.usable is None else np.flatnonzero(self.usable)[rows]

    def has(self, field: str) -> bool:
        """Whether 'colour' or 'intensity' tells any two points apart, as an unfilled one cannot."""
        values = getattr(self, field)
        if values is None:
            return False
        return len(values) == 1 or any(
            (part != values[0]).any() for part in (values[::997], values)
        )

    def checksums(self, labels: bool = True) -> list[int | None]:
        """Numbers that change with any value."""
        arrays = (self.xyz, self.colour, self.intensity, self.labels if labels else None)
        return [None if x is None else zlib.crc32(np.ascontiguousarray(x).data) for x in arrays]

    def without(self, fields: Collection[str]) -> 'Cloud':
        """As if the file had no 'colour' or no 'intensity'."""
        colour = np.full_like(self.colour, _GREY) if 'colour' in fields else self.colour
        intensity = None if 'intensity' in fields else self.intensity
        return replace(self, colour=colour, intensity=intensity)


def cloud_from_table(
    table: np.ndarray, centre: np.ndarray, axes: Axes | None, labels: np.ndarray | None
) -> Cloud:
    """Convert a point table, with its `median_point` and any (N,) uint8 labels.

    That point becomes the origin, so a scene gives the same `xyz` wherever on Earth it lies.
    """
    xyz = np.empty((len(table), 3), np.float32)
    with np.errstate(over='ignore', invalid='ignore'):
        for axis, name in enumerate(XYZ):
            # The centre is one of the file's own values, so its own type holds it exactly.
            exact = np.result_type(table.dtype[name], np.float32)
            np.subtract(
                table[name], exact.type(centre[axis]), out=xyz[:, axis], casting='same_kind'
            )
        if axes is not None and not axes.plain:
            centre = axes.matrix @ centre
            for start in range(0, len(xyz), CHUNK):
                xyz[start : start + CHUNK] = xyz[start : start + CHUNK] @ axes.matrix.T
    colour = colour_of(table)
    return Cloud(
        xyz=xyz,
        origin=centre,
        colour=np.full(xyz.shape, _GREY, np.uint8) if colour is None else colour,
        intensity=intensity_of(table),
        labels=np.full(len(xyz), IGNORE, np.uint8) if labels is None else labels,
        usable=find_usable(xyz),
    )


def find_usable(xyz: np.ndarray) -> np.ndarray | None:
    """Mark the points that are finite and no far outliers; None if that is all of them."""
    if xyz.min() >= -_NEAR and xyz.max() <= _NEAR:
        return None
    x, y, z = np.abs(xyz.T)
    reach = np.maximum(np.maximum(x, y), z)
    bulk = float(np.quantile(reach[np.isfinite(reach)], 0.95, method='lower'))
    usable = reach <= max(_NEAR, _OUTLIER_FACTOR * min(bulk, 1e30))
    return None if usable.all() else usable


def median_point(table: np.ndarray, where: object) -> np.ndarray:
    """A (3,) float64 point in the midst of a table's, in its coordinates."""
    points = some_points(table, where)
    return np.partition(points, len(points) // 2, axis=0)[len(points) // 2].copy()


def some_points(table: np.ndarray, where: object) -> np.ndarray:
    """(n, 3) float64 finite points from all through a table."""
    for rows in (table[:: max(1, len(table) // _ORIGIN_SAMPLE)], table):
        points = np.column_stack([rows[axis] for axis in XYZ]).astype(np.float64)
        if (finite := np.isfinite(points).all(axis=1)).any():
            return points[finite]
    raise InputError(f'{where}: no point has finite coordinates')
