"""How large and how dense a scan is, and the voxel size that suits it."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from pdnet.scenes.cloud import Cloud

_SAMPLE = 200_000
_NEIGHBOURS = 8
_PLAN_CELLS = 48  # along the longer side

_ROOM = 12.0  # metres across, below which a scan without a ceiling is taken for a room
_LOWEST_CEILING = 2.0


@dataclass(frozen=True)
class Scale:
    """Lengths are in metres."""

    spacing: float  # between neighbouring points on a surface
    width: float  # the side of a square with the area of its plan
    indoors: bool

    @property
    def finest_voxel(self) -> float:
        """The size at which a surface's voxels still touch."""
        return max(1.6 * self.spacing, 1e-4)

    @property
    def voxel_size(self) -> float:
        """Large enough for that, and for a network's view to span objects.

        Those grow with the scene, from 1 cm voxels on a pump to 4 cm in a room and 10 cm outdoors.
        """
        largest = 0.05 if self.indoors else 0.1
        return max(self.finest_voxel, min(0.017 * self.width**0.5, self.width / 100, largest))


def measure_scale(cloud: Cloud) -> Scale:
    """From a sample of its points, so in constant time."""
    xyz = cloud.xyz[cloud.sample(_SAMPLE)]
    share = len(xyz) / len(cloud)
    xyz = np.unique(xyz, axis=0)  # some exports repeat every point
    count = min(_NEIGHBOURS, len(xyz) - 1)
    reach = KDTree(xyz).query(xyz[:: len(xyz) // 2000 + 1], [count + 1])[0]
    spacing = float(np.median(reach) * np.sqrt(np.pi * share / max(count, 1)))
    return Scale(spacing, *measure_plan(xyz))


def measure_plan(xyz: np.ndarray) -> tuple[float, bool]:
    """`Scale.width` and `Scale.indoors`. A scan is as wide at least as half its height."""
    low, high = np.quantile(xyz, [0.002, 0.998], axis=0)
    side = max((high - low)[:2].max() / _PLAN_CELLS, 1e-6)
    cells = ((xyz[:, :2].clip(low[:2], high[:2]) - low[:2]) / side).astype(int) @ (
        _PLAN_CELLS + 1,
        1,
    )
    _, cell, counts = np.unique(cells, return_inverse=True, return_counts=True)
    width = float(max(side * len(counts) ** 0.5, (high - low)[2] / 2))

    # Under a ceiling, a column's points gather at both of its ends.
    z, bottom, top = xyz[:, 2], np.full(len(counts), np.inf), np.full(len(counts), -np.inf)
    np.minimum.at(bottom, cell, z)
    np.maximum.at(top, cell, z)
    ends = np.minimum(*(np.bincount(cell, abs(z - end[cell]) < 0.2) for end in (bottom, top)))
    roofed = (top - bottom > _LOWEST_CEILING) & (ends >= np.maximum(0.1 * counts, 2))
    return width, bool(width < _ROOM or roofed.mean() > 0.4)
