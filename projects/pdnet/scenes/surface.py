"""A cloud thinned to a model's voxels and sorted by place, so that any part is quick to take.

Its rows nest in five ranks. Each is the first of its cell at its own rank and at all lower ones.
"""

from collections.abc import Callable
from enum import IntEnum

import numpy as np

from pdnet.errors import InputError
from pdnet.formats.table import CHUNK
from pdnet.limits import IGNORE
from pdnet.scenes.cloud import Cloud
from pdnet.scenes.shape import heights, neighbourhoods


class Rank(IntEnum):
    DISC = 0  # a sixth of a voxel: what a rendering draws
    POINT = 1  # half a voxel: what a network is given
    VOXEL = 2
    PROBE = 3  # 4 voxels: what cameras are judged on
    COLUMN = 4  # 32 voxels in plan: what is read together


PROBE_VOXELS = 4

SURFACE = np.dtype(
    [
        ('xyz', 'f4', 3),
        ('colour', 'u1', 3),
        ('rank', 'u1'),
        ('label', 'u1'),  # of its POINT cell
        ('normal', 'i1', 3),  # in 127ths; see `Discs`
        ('radius', 'f2'),  # in voxels
        ('intensity', 'f2'),
        ('height', 'f2', 3),  # in voxels; see `heights`
        ('linearity', 'f2'),
        ('scatter', 'f2'),
    ]
)

_SHIFTS = {Rank.POINT: 5, Rank.VOXEL: 8, Rank.PROBE: 14, Rank.COLUMN: 35}  # of their cells' keys
_MOST_VOXELS = 1 << 17  # along an axis
_OVERLAP = 1.3  # a disc's radius, in spacings. Points that lie at random then leave no holes
_LARGEST_RADIUS = 3  # voxels


class TooWide(InputError):
    """A cloud spans more voxels than a key has room for."""


def thin(cloud: Cloud, voxel_size: float) -> tuple[np.ndarray, np.ndarray]:
    """A `SURFACE` table, and for each usable point the place of its own among the POINT rows."""
    usable = slice(None) if cloud.usable is None else cloud.usable
    xyz = cloud.xyz[usable]
    keys = _keys(xyz, voxel_size)
    order = keys.argsort(kind='stable')
    keys = keys[order]
    starts = np.flatnonzero(_changes(keys))
    keys, counts = keys[starts], np.diff(starts, append=len(order))

    table = np.zeros(len(starts), SURFACE)
    for shift in _SHIFTS.values():
        table['rank'] += _changes(keys >> shift)
    for axis in range(3):
        table['xyz'][:, axis] = _means(xyz[order, axis], starts)
        table['colour'][:, axis] = _means(cloud.colour[usable, axis][order], starts).round()
    if cloud.intensity is not None:
        table['intensity'] = _means(cloud.intensity[usable][order], starts)

    point = (table['rank'] >= Rank.POINT).cumsum(dtype=np.int32) - 1
    source = np.empty(len(order), np.int32)
    source[order] = point.repeat(counts)
    del keys, order, starts, counts
    labels, known = np.full(point[-1] + 1, IGNORE, np.uint8), cloud.labels[usable] != IGNORE
    labels[source[known]] = cloud.labels[usable][known]  # so that a lone label is never thinned out
    table['label'] = labels[point]
    _describe(table, voxel_size)
    return table, source


def checked_span(xyz: np.ndarray, voxel_size: float) -> float:
    """The longest side of the points' box, if they can be thinned to such voxels."""
    if (span := float(np.ptp(xyz, axis=0).max())) / voxel_size >= _MOST_VOXELS - 1:
        raise TooWide(
            f'the cloud spans {span:,.0f} m, and voxels of {voxel_size:g} m reach '
            f'{_MOST_VOXELS * voxel_size:,.0f} m. Check its unit, cut it up, or use larger voxels'
        )
    return span


def _keys(xyz: np.ndarray, voxel_size: float) -> np.ndarray:
    """The cell of every rank, from the highest bits down."""
    low, span = xyz.min(0), checked_span(xyz, voxel_size)
    sixth = np.arange(6 * (int(span / voxel_size) + 2))
    voxel = sixth // 6
    probe = voxel // PROBE_VOXELS
    parts = [
        sixth % 3 * 3**axis + (sixth // 3 % 2 << 5 + axis) + (voxel % PROBE_VOXELS << 8 + 2 * axis)
        for axis in range(3)
    ]
    parts[0] += (probe % 8 << 14) + (probe // 8 << 47)
    parts[1] += (probe % 8 << 17) + (probe // 8 << 35)
    parts[2] += probe << 20
    keys = np.empty(len(xyz), np.int64)
    for start in range(0, len(xyz), CHUNK):
        cells = ((xyz[start : start + CHUNK] - low) * (6 / voxel_size)).astype(np.int32)
        keys[start : start + CHUNK] = sum(map(np.take, parts, cells.T))
    return keys


def _changes(values: np.ndarray) -> np.ndarray:
    return np.concatenate([[True], values[1:] != values[:-1]])


def _means(values: np.ndarray, starts: np.ndarray) -> np.ndarray:
    return np.add.reduceat(values, starts, dtype=float) / np.diff(starts, append=len(values))


def _describe(table: np.ndarray, voxel_size: float) -> None:
    """Fill in what follows from the voxels' surroundings."""
    starts = np.flatnonzero(table['rank'] >= Rank.VOXEL)
    counts = np.diff(starts, append=len(table))
    xyz = np.column_stack([_means(axis, starts).astype(np.float32) for axis in table['xyz'].T])
    near = neighbourhoods(xyz, counts, voxel_size)
    flatness = (1 - near.scatter / (1 - near.linearity)).clip(0, 1) ** 0.25
    fields = dict(
        normal=np.rint(127 * near.normal * flatness[:, None]),
        radius=(_OVERLAP * near.spacing / voxel_size).clip(max=_LARGEST_RADIUS),
        height=(heights(xyz, voxel_size) / voxel_size).clip(max=1e4),
        linearity=near.linearity,
        scatter=near.scatter,
    )
    for name, values in fields.items():
        table[name] = values.astype(SURFACE[name].base).repeat(counts, axis=0)


class Surface:
    """A `SURFACE` table and its index. Only the probes are held; `table` may map a file.

    Args:
        table: Gives the table, each time that rows are wanted.
        voxel_size: The one that it was thinned for.
        origin: That of its cloud.
    """

    def __init__(
        self, table: Callable[[], np.ndarray], voxel_size: float, origin: np.ndarray
    ) -> None:
        self.table, self.voxel_size, self.origin = table, voxel_size, origin
        rank = table()['rank']
        self.probes = table()[rank >= Rank.PROBE]
        voxels = rank[rank >= Rank.VOXEL]
        self.voxels = np.diff(np.flatnonzero(voxels >= Rank.PROBE), append=len(voxels))  # a probe
        self._rows, self._probes = (
            np.append(np.flatnonzero(ranks == Rank.COLUMN), len(ranks))
            for ranks in (rank, self.probes['rank'])
        )
        low, high = (
            end.reduceat(self.probes['xyz'], self._probes[:-1]) for end in (np.minimum, np.maximum)
        )
        self._middle, self._half = (low + high) / 2, (high - low) / 2 + PROBE_VOXELS * voxel_size

    def columns_near(self, centre: np.ndarray, radius: float) -> np.ndarray:
        """The indices of the columns that may reach into a ball."""
        gap = (abs(self._middle - centre) - self._half).clip(min=0)
        return np.flatnonzero(np.square(gap).sum(1) <= radius**2)

    def columns_inside(self, planes: np.ndarray) -> np.ndarray:
        """Those that may reach into any of these volumes; see `boxes_inside`."""
        return boxes_inside(self._middle, self._half, planes)

    def rows(self, columns: np.ndarray) -> np.ndarray:
        """A copy of these columns' part of the table."""
        return self.table().take(_ranges(self._rows, columns))

    def probe_indices(self, columns: np.ndarray) -> np.ndarray:
        return _ranges(self._probes, columns)


def boxes_inside(middle: np.ndarray, half: np.ndarray, planes: np.ndarray) -> np.ndarray:
    """The boxes that may reach into any of V volumes, in which (V, F, 4) planes are positive."""
    inside = np.zeros(len(middle), bool)
    for normals, offsets in zip(planes[..., :3], planes[..., 3], strict=True):
        inside |= (middle @ normals.T + half @ abs(normals.T) >= -offsets).all(1)
    return np.flatnonzero(inside)


def _ranges(edges: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    lengths = edges[chosen + 1] - edges[chosen]
    return np.arange(lengths.sum()) + (edges[chosen + 1] - lengths.cumsum()).repeat(lengths)
