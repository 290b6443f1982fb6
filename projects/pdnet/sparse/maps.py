"""Every kernel map from a backend's two primitives: a 3x3x3 product and a row gather.

The other convolutions work on blocks, which are rows of the next level that hold a parent's
eight children side by side. On blocks, a strided or transposed convolution is a dense matrix
product, and a 5x5x5 convolution is a 3x3x3 one.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

from pdnet.sparse.dense import matmul
from pdnet.sparse.octree import Branching, Octree
from pdnet.sparse.structures import KernelMap, Level

Take = Callable[[Tensor, Tensor], Tensor]
"""From (R, C) features and an index to those rows, with zeros for -1."""


class Plan(Protocol):
    """A level's 3x3x3 table, laid out for one backend's arithmetic."""

    def multiply(self, x: Tensor, weight: Tensor) -> Tensor:
        """out[j] = the sum over k of x[table[j, k]] @ weight[k]."""
        ...

    def gradients(
        self, x: Tensor, weight: Tensor, grad: Tensor, needs_x: bool, needs_weight: bool
    ) -> tuple[Tensor | None, Tensor | None]:
        """The gradients of `multiply` to x and to the weight.

        Being neighbours is mutual, so the first is `multiply` with the kernel mirrored.
        """
        ...


@dataclass(frozen=True)
class Blocks:
    """Moves features between a level's (R, C) rows and its (R', 8 C) blocks."""

    branching: Branching
    take: Take

    def pack(self, x: Tensor) -> Tensor:
        slots, children = self.branching.slots, self.branching.children.flatten()
        return _Rearrange.apply(x, children, slots, self.take).view(-1, 8 * x.shape[1])

    def unpack(self, blocks: Tensor) -> Tensor:
        slots, children = self.branching.slots, self.branching.children.flatten()
        return _Rearrange.apply(blocks.view(-1, blocks.shape[1] // 8), slots, children, self.take)


@dataclass(frozen=True)
class OwnMap:
    def convolve(self, x: Tensor, weight: Tensor) -> Tensor:
        return matmul(x, weight.squeeze(0).to(x.dtype))


@dataclass(frozen=True)
class NearMap:
    plan: Plan

    def convolve(self, x: Tensor, weight: Tensor) -> Tensor:
        return _Convolve.apply(x, weight, self.plan)


@dataclass(frozen=True)
class WideMap:
    """All that a 5x5x5 kernel covers lies under the 3x3x3 neighbours of the voxel's parent.

    So the stem needs no table of its own, and its few channels become rows that multiply well.
    """

    blocks: Blocks
    coarse: KernelMap

    def convolve(self, x: Tensor, weight: Tensor) -> Tensor:
        if x.is_cuda and x.shape[1] % 2:  # blocks of a multiple of 16 channels load as vectors
            x, weight = F.pad(x, (0, 1)), F.pad(weight, (0, 0, 0, 1))
        return self.blocks.unpack(self.coarse.convolve(self.blocks.pack(x), _block_kernel(weight)))


@dataclass(frozen=True)
class DownMap:
    blocks: Blocks

    def convolve(self, x: Tensor, weight: Tensor) -> Tensor:
        return matmul(self.blocks.pack(x), weight.flatten(0, 1).to(x.dtype))


@dataclass(frozen=True)
class UpMap:
    blocks: Blocks

    def convolve(self, x: Tensor, weight: Tensor) -> Tensor:
        return self.blocks.unpack(matmul(x, weight.transpose(0, 1).flatten(1).to(x.dtype)))


def assemble_levels(
    backend: str, octree: Octree, plans: Sequence[Plan], take: Take, stem_kernel: int
) -> tuple[Level, ...]:
    """Make a pyramid's levels from the octree and each level's plan."""
    own, near = OwnMap(), [NearMap(plan) for plan in plans]
    counts = [None] * len(near) if octree.counts is None else octree.counts.split(1)
    levels = []
    for i, branching in enumerate(octree.branchings):
        blocks = Blocks(branching, take)
        parent = (branching.slots >> 3).clamp_(min=0).long()
        wide = WideMap(blocks, near[1]) if i == 0 and stem_kernel == 5 else None
        down, up = DownMap(blocks), UpMap(blocks)
        levels.append(Level(backend, len(parent), counts[i], parent, own, near[i], wide, down, up))
    return *levels, Level(backend, len(octree.top), counts[-1], parent.new_empty(0), own, near[-1])


def _block_kernel(weight: Tensor) -> Tensor:
    """(125, C, C') weights between voxels as (27, 8 C, 8 C') weights between blocks."""
    _, width, out_width = weight.shape
    cube = F.pad(weight.reshape(5, 5, 5, -1), (0, 0) + (1, 1) * 3)
    # For each output octant, its weights over the 6x6x6 children of the parent's neighbours.
    windows = cube.unfold(0, 6, 1).unfold(1, 6, 1).unfold(2, 6, 1).flip(0, 1, 2)
    windows = windows.reshape(8, width, out_width, 3, 2, 3, 2, 3, 2)
    return windows.permute(3, 5, 7, 4, 6, 8, 1, 0, 2).reshape(27, 8 * width, 8 * out_width)


class _Convolve(torch.autograd.Function):
    """Keeps no gathered rows for the backward pass, and the weight's gradient in full precision."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, plan: Plan) -> Tensor:
        x, weight = x.contiguous(), weight.to(x.dtype).contiguous()
        ctx.save_for_backward(x, weight)
        ctx.plan = plan
        return plan.multiply(x, weight)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        needs = ctx.needs_input_grad[:2]
        return *ctx.plan.gradients(*ctx.saved_tensors, grad.contiguous(), *needs), None


class _Rearrange(torch.autograd.Function):
    """A gather that repeats no row, so that its gradient is the inverse gather."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, index: Tensor, inverse: Tensor, take: Take) -> Tensor:
        ctx.inverse, ctx.take = inverse, take
        return take(x, index)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return ctx.take(grad, ctx.inverse), None, None, None
