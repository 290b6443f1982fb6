"""Links pooled to one voxel level and one image stride, and the means that cross them."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from pdnet.geometry.links import Links


@dataclass(frozen=True)
class Pairs:
    """Distinct (voxel, pixel) pairs. Pixels are rows of a flattened (V, h, w) feature map."""

    voxel: Tensor  # (P,)
    pixel: Tensor  # (P,)
    weight: Tensor  # (P,) 1, or 0 for a pair that does not count, such as padding
    voxels: int
    grid: tuple[int, int, int]  # V, h, w

    @property
    def pixels(self) -> int:
        return math.prod(self.grid)

    def mean_per_voxel(self, values: Tensor) -> Tensor:
        """Average (P, C) values to (M, C). A voxel with no pair gets zeros."""
        return segment_mean(values, self.voxel, self.voxels, self.weight)

    def mean_per_pixel(self, values: Tensor) -> Tensor:
        """Average (P, C) values to (V h w, C). A pixel with no pair gets zeros."""
        return segment_mean(values, self.pixel, self.pixels, self.weight)

    def weighted_by_view(self, weights: Tensor) -> 'Pairs':
        """With each pair's weight multiplied by its view's, of (V,)."""
        view = self.pixel // (self.grid[1] * self.grid[2])
        return replace(self, weight=self.weight * weights[view])

    def padded(self, capacity: Callable[[int], int]) -> 'Pairs':
        """Grow to `capacity(P)` pairs with pairs that weigh nothing."""
        # Distinct rows, since thousands of atomic additions to one row are slow.
        extra = torch.arange(capacity(len(self.voxel)) - len(self.voxel), device=self.voxel.device)
        return Pairs(
            torch.cat([self.voxel, extra % self.voxels]),
            torch.cat([self.pixel, extra % self.pixels]),
            F.pad(self.weight, (0, len(extra))),
            self.voxels,
            self.grid,
        )


def pair_up(
    links: Links,
    voxel: Tensor,
    levels: Sequence[tuple[int, Tensor]],
    wanted: Iterable[tuple[int, int]],
) -> dict[tuple[int, int], Pairs]:
    """The pairs at each wanted (level, stride).

    Each set is pooled from the finer one before it where that is possible, as it is far smaller
    than the links.

    Args:
        links: The batch's links.
        voxel: (N,) each point's voxel at level 0.
        levels: Each level's number of voxels, and their parents in the next.
        wanted: (level, stride) of each set.
    """
    found: dict[tuple[int, int], Pairs] = {}
    for level, stride in sorted(set(wanted)):
        grid, finer = links.grid(stride), [key for key in found if stride % key[1] == 0]
        if finer:
            start, fine_stride = finer[-1]
            source = found[start, fine_stride]
            rows, cells = source.voxel, _coarse_cells(source, grid, stride // fine_stride)
        else:
            start, rows, cells = 0, voxel[links.point], links.cells(stride)
        for _, parent in levels[start:level]:
            rows = parent[rows]
        found[level, stride] = _distinct(rows, cells, levels[level][0], grid)
    return found


def _coarse_cells(pairs: Pairs, grid: tuple[int, int, int], factor: int) -> Tensor:
    """(P,) the cells of the coarser `grid` that hold the pairs' pixels."""
    cells = torch.arange(math.prod(grid), device=pairs.pixel.device).view(grid)
    fine = cells.repeat_interleave(factor, 1).repeat_interleave(factor, 2)
    return fine[:, : pairs.grid[1], : pairs.grid[2]].flatten()[pairs.pixel]


def _distinct(voxel: Tensor, pixel: Tensor, voxels: int, grid: tuple[int, int, int]) -> Pairs:
    bits = math.prod(grid).bit_length()
    keys = voxel.long() << bits | pixel
    if not keys.is_cuda:
        keys = keys.unique_consecutive()  # far cheaper than the sort that it shortens
    keys = keys.unique()
    weight = torch.ones_like(keys, dtype=torch.float32)
    return Pairs(keys >> bits, keys & (1 << bits) - 1, weight, voxels, grid)


def segment_sum(values: Tensor, index: Tensor, size: int) -> Tensor:
    """Sum (P, C) values into the rows of a (size, C) matrix."""
    return values.new_zeros(size, values.shape[1]).scatter_add_(0, _spread(index, values), values)


def segment_mean(values: Tensor, index: Tensor, size: int, weight: Tensor | None = None) -> Tensor:
    """The weighted float32 mean of the (P, C) values in each of `size` rows; zero in empty rows."""
    if weight is None:
        weight, values = torch.ones_like(index, dtype=torch.float32), values.float()
    else:
        values = values * weight[:, None]
    total = weight.new_zeros(size).scatter_add_(0, index, weight)
    return segment_sum(values, index, size) / total.clamp(min=1e-12)[:, None]


def gather_rows(values: Tensor, index: Tensor) -> Tensor:
    """`values[index]`, with a backward pass that neither sorts nor syncs."""
    return values.gather(0, _spread(index, values))


def _spread(index: Tensor, values: Tensor) -> Tensor:
    return index[:, None].expand(-1, values.shape[1])
