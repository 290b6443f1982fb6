"""Sparse convolution in plain PyTorch: the reference, and the fast path on a CPU.

A chunk of rows at a time, the 27 neighbours of each row are gathered side by side and multiplied
by the whole kernel. Multiplying the zeros of absent neighbours costs less than lists of pairs
do, since the chunk stays in cache and nothing is scattered. Results are reproducible.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from pdnet.sparse.dense import round_rows
from pdnet.sparse.maps import assemble_levels
from pdnet.sparse.octree import build_octree, refine_neighbours
from pdnet.sparse.structures import Level

CPU_CHUNK_ROWS = 2048
GPU_CHUNK_ROWS = 65536


@dataclass(frozen=True)
class GatherPlan:
    """A table for features that have one row of zeros in front."""

    table: Tensor  # (R rounded up, 27) int32

    @classmethod
    def from_table(cls, table: Tensor) -> 'GatherPlan':
        rows = len(table)
        step = min(max(round_rows(rows), 1), CPU_CHUNK_ROWS // 8)  # last chunks of few sizes
        return cls(F.pad(table + 1, (0, 0, 0, -rows % step)))

    def multiply(self, x: Tensor, weight: Tensor) -> Tensor:
        out = x.new_empty(len(self.table), weight.shape[2])
        for rows, gathered in self._neighbourhoods(x):
            torch.mm(gathered, weight.flatten(0, 1), out=out[rows])
        return out.resize_(len(x), weight.shape[2])

    def gradients(
        self, x: Tensor, weight: Tensor, grad: Tensor, needs_x: bool, needs_weight: bool
    ) -> tuple[Tensor | None, Tensor | None]:
        _, width, out_width = weight.shape
        precise = torch.promote_types(x.dtype, torch.float32)
        if not needs_x:  # the stem, whose input is much narrower than its output
            total = x.new_zeros(27 * width, out_width, dtype=precise)
            grad = self._pad(grad)
            for rows, gathered in self._neighbourhoods(x):
                total += gathered.T @ grad[rows]
            return None, total.view_as(weight)

        # One gather of the output's gradient serves both products.
        mirrored = weight.flip(0).mT.flatten(0, 1)
        padded = self._pad(x)
        grad_x = torch.empty_like(padded)
        total = x.new_zeros(width, 27 * out_width, dtype=precise)
        for rows, gathered in self._neighbourhoods(grad):
            torch.mm(gathered, mirrored, out=grad_x[rows])
            if needs_weight:
                total += padded[rows].T @ gathered
        grad_weight = total.view(width, 27, out_width).transpose(0, 1).flip(0)
        return grad_x[: len(x)], grad_weight if needs_weight else None

    def _neighbourhoods(self, x: Tensor) -> Iterator[tuple[slice, Tensor]]:
        """Each chunk's rows and their (rows, 27 C) neighbours, in a buffer that is reused."""
        chunk = GPU_CHUNK_ROWS if x.is_cuda else CPU_CHUNK_ROWS
        source = F.pad(x, (0, 0, 1, 0))
        buffer = x.new_empty(27 * min(chunk, len(self.table)), x.shape[1])
        for start in range(0, len(self.table), chunk):
            rows = slice(start, start + chunk)
            index = self.table[rows].flatten()
            gathered = torch.index_select(source, 0, index, out=buffer[: len(index)])
            yield rows, gathered.view(-1, 27 * x.shape[1])

    def _pad(self, x: Tensor) -> Tensor:
        return F.pad(x, (0, 0, 0, len(self.table) - len(x)))


def take(x: Tensor, index: Tensor) -> Tensor:
    """The rows `index` of x, with zeros for -1."""
    if len(index) <= len(x):  # unpacking blocks: this backend has no padding rows, so no -1
        return x.index_select(0, index)
    return F.pad(x, (0, 0, 1, 0)).index_select(0, index + 1)


def build_levels(coords: Tensor, depth: int, stem_kernel: int, capacity: None) -> tuple[Level, ...]:
    """The levels of `build_pyramid`."""
    octree = build_octree(coords, depth)
    plans = [GatherPlan.from_table(table) for table in octree.tables(refine_neighbours)]
    return assemble_levels('torch', octree, plans, take, stem_kernel)
