"""A scan as small patches that keep to one surface and one colour, and the graph between them."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from pdnet.formats.table import CHUNK
from pdnet.scenes.fields import intensity_levels
from pdnet.scenes.shape import Neighbourhoods, neighbourhoods

_SEEDS = 6  # nearest ones, among which a point chooses
_NEIGHBOURS = 10


@dataclass(frozen=True)
class Patches:
    """S patches of surface, with lengths in units of the distance between two of them."""

    xyz: np.ndarray  # (S, 3)
    normal: np.ndarray  # (S, 3) of either sign, and short where there is no plane
    tone: np.ndarray  # (S, 3) see `tones`

    def __getitem__(self, rows: np.ndarray | slice | tuple) -> 'Patches':
        return Patches(self.xyz[rows], self.normal[rows], self.tone[rows])

    def contrast(self, other: 'Patches') -> np.ndarray:
        """About 1 across a step, a crease or an edge of colour, and 0 on an even surface."""
        offset, ours, theirs = other.xyz - self.xyz, self.normal, other.normal
        step = _dot(offset, ours) ** 2 + _dot(offset, theirs) ** 2
        crease = _dot(ours, ours) * _dot(theirs, theirs) - _dot(ours, theirs) ** 2
        return 4 * step + 2 * crease + _dot(tone := other.tone - self.tone, tone)


def tones(colour: np.ndarray, intensity: np.ndarray) -> np.ndarray:
    """(N, 3) brightness and two hues, which shadows change little. A clear difference is 1.

    Without colour, the rank of the intensity is the brightness.
    """
    if not np.ptp(colour[:: len(colour) // 10_000 + 1], axis=0).any():
        levels = intensity_levels(intensity)
        rank = np.interp(intensity, levels, np.linspace(0, 2, len(levels)))
        return np.outer(rank, (1, 0, 0)).astype(np.float32)
    mix = np.array([[0.6, 0.6, 0.6], [5, -5, 0], [2.5, 2.5, -5]], np.float32)
    return np.log(colour / np.float32(255) + np.float32(0.1)) @ mix.T


def cells_of(xyz: np.ndarray) -> np.ndarray:
    """(N,) the unit cubes that points lie in, numbered from 0."""
    x, y, z = (xyz - xyz.min(0)).astype(np.int64).T
    return np.unique(x << 40 | y << 20 | z, return_inverse=True)[1].astype(np.int32)


def averaging(group: np.ndarray) -> sparse.csr_array:
    """The (groups, N) matrix that takes each group's mean."""
    share = 1 / np.bincount(group).astype(np.float32)
    return sparse.csr_array((share[group], (group, np.arange(len(group), dtype=np.int32))))


def cell_shapes(xyz: np.ndarray) -> tuple[Neighbourhoods, np.ndarray]:
    """The shape around each unit cube that has points, and (N,) each point's cube."""
    means = averaging(cell := cells_of(xyz)) @ xyz
    return neighbourhoods(means, np.ones(len(means)), 1), cell


def middles(xyz: np.ndarray, group: np.ndarray) -> np.ndarray:
    """The index of each group's point that is nearest to its mean."""
    offset = xyz - (averaging(group) @ xyz)[group]
    # Positive floats order as their bits do, so one minimum finds the point and carries its index.
    keys = _dot(offset, offset).view(np.int32).astype(np.int64) << 32 | np.arange(len(xyz))
    least = np.full(group.max() + 1, np.iinfo(np.int64).max)
    np.minimum.at(least, group, keys)
    return least & 0xFFFFFFFF


def group_points(points: Patches) -> np.ndarray:
    """(N,) each point's supervoxel: that of the nearby seed which it differs least from."""
    rows = np.sort(middles(points.xyz, cells_of(points.xyz)))  # to keep the points' order of place
    seeds, group = points[rows], np.empty(len(points.xyz), np.int32)
    tree = KDTree(seeds.xyz, balanced_tree=False)
    for start in range(0, len(group), CHUNK // 8):
        part = slice(start, start + CHUNK // 8)
        distance, near = _nearest(tree, points.xyz[part], _SEEDS)
        cost = distance**2 + points[part, None].contrast(seeds[near])
        group[part] = near[np.arange(len(near)), cost.argmin(1)]
    group[rows] = np.arange(len(rows))  # so that none is empty
    return group


def neighbour_graph(patches: Patches) -> tuple[np.ndarray, np.ndarray]:
    """(S, k) each patch's nearest ones, itself among them, and how firmly it is joined to them."""
    distance, near = _nearest(KDTree(patches.xyz, balanced_tree=False), patches.xyz, _NEIGHBOURS)
    weight = np.empty(near.shape, np.float32)
    for start in range(0, len(near), CHUNK // 8):
        part = slice(start, start + CHUNK // 8)
        contrast = patches[part, None].contrast(patches[near[part]])
        weight[part] = np.exp(-contrast - (distance[part] / 3) ** 2)
    return near, weight


def _nearest(tree: KDTree, xyz: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    distance, near = tree.query(xyz, np.arange(min(count, tree.n)) + 1, workers=-1)
    return distance.astype(np.float32), near.astype(np.int32)


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum('...i,...i', a, b)
