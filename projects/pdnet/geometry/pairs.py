"""Links pooled to one voxel level and one image stride, and the means that cross them."""

from collections.abc import Callable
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
        return self.grid[0] * self.grid[1] * self.grid[2]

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


def pair_up(links: Links, voxel: Tensor, voxels: int, stride: int) -> Pairs:
    """Pair each link's voxel, one of `voxels`, with its cell at `stride`, and drop repeats."""
    grid = links.grid(stride)
    pixels = grid[0] * grid[1] * grid[2]
    keys = voxel.long() * pixels + links.cells(stride)
    if not keys.is_cuda:
        keys = keys.unique_consecutive()  # far cheaper than the sort that it shortens
    keys = keys.unique()
    weight = torch.ones_like(keys, dtype=torch.float32)
    return Pairs(keys // pixels, keys % pixels, weight, voxels, grid)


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
