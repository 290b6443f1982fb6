"""What a supervoxel's shape, colour and place say about it.

Lengths are in supervoxels or on a logarithmic scale, so no difference depends on a scan's unit.
The factors were chosen together, on training streets and rooms.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pdnet.labelling.graph import Graph
from pdnet.labelling.supervoxels import Patches, cell_shapes, cells_of

SHAPE, PLACE = 13, 21
"""The widths of what `measure` gives."""

_STRETCH = 1.5  # the power of a plan's aspect, by which distances across it count more
_LONGEST = 4  # the greatest aspect that counts


@dataclass(frozen=True)
class Means:
    """Over each supervoxel's points, of what their `Surface` knows."""

    height: np.ndarray  # (S, 3) metres
    linearity: np.ndarray
    scatter: np.ndarray
    count: np.ndarray


def measure(patches: Patches, means: Means, graph: Graph, side: float) -> tuple[Tensor, Tensor]:
    """Values that compare between scans, and those that compare within one.

    The supervoxels lie `side` metres apart. A distance of 1 is a great difference.
    """

    def spread(values: np.ndarray, steps: int = 0) -> Tensor:
        return graph.spread(graph.weight.new_tensor(values.reshape(len(values), -1)), steps)

    xyz, normal, tone = patches.xyz, patches.normal, patches.tone
    height = np.log(means.height.clip(min=0) + side / 5)
    fine = np.column_stack([abs(normal[:, 2]), means.linearity, means.scatter])
    near, wider, widest = (_form(xyz / np.float32(scale)) for scale in (1, 2.5, 6))
    shape = [
        spread(height[:, ::2] * (0.04, 0.05)),
        spread(height[:, 1:] * (0.08, 0.1), 5),
        spread(0.6 * fine, 12),
        spread(near * (0.17, 0.45, 0.25), 1),
        spread(0.03 * np.log(side * (_cover(xyz) + 0.8)), 1),
        spread(0.05 * tone[:, 0]),
        spread(0.03 * tone[:, 1], 4),
    ]
    place = [
        spread(0.004 * _plan(xyz[:, :2])),
        spread(0.002 * xyz[:, 2]),
        spread(0.1 * height[:, 2]),
        spread(0.08 * height[:, 2], 5),
        spread(np.column_stack([0.35 * near[:, 2], wider[:, ::2] * (0.15, 0.27)]), 1),
        spread(0.4 * widest[:, 2], 1),
        spread(0.14 * tone[:, 0]),
        spread(0.08 * tone[:, 0], 4),
        spread(0.13 * np.log(means.count), 2),
        spread(0.12 * normal[:, :, None] * normal[:, None], 2),
    ]
    return torch.cat(shape, dim=1), torch.cat(place, dim=1)


def _form(xyz: np.ndarray) -> np.ndarray:
    """(S, 3) how level, linear and scattered the dozen unit cubes around each point are."""
    near, cell = cell_shapes(xyz)
    return np.column_stack([abs(near.normal[:, 2]), near.linearity, near.scatter])[cell]


def _cover(xyz: np.ndarray) -> np.ndarray:
    """(S,) how far each point lies below the top of its column."""
    column = cells_of(xyz * np.array([0.6, 0.6, 0], np.float32))
    top = np.full(column.max() + 1, -np.inf, np.float32)
    np.maximum.at(top, column, xyz[:, 2])
    return top[column] - xyz[:, 2]


def _plan(xy: np.ndarray) -> np.ndarray:
    """Across and along the scan. In a street or a corridor, classes change faster across it."""
    xy = xy - xy.mean(0, dtype=float)
    variances, axes = np.linalg.eigh(xy.T @ xy / len(xy) + np.eye(2))
    aspect = min((variances[1] / variances[0]) ** 0.5, _LONGEST)
    return xy @ axes * aspect ** (_STRETCH * np.array([0.5, -0.5]))
