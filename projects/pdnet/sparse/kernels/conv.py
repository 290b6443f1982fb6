"""The 3x3x3 convolution as an implicit matrix product, and its weight gradient."""

# Triton gives a kernel's annotations a meaning of its own.
# mypy: allow-untyped-defs

from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from pdnet.errors import InputError

WEIGHT_GRADIENT_PROGRAMS = 1024  # several for each multiprocessor, since their loads differ
TILES_PER_SPLIT = 16  # at least, or partial sums cost more to write than to compute


@dataclass(frozen=True)
class TilePlan:
    """A level of R rows in T tiles. No kernel uses atomics, so results are reproducible."""

    # For `multiply`, rows are sorted so that those of a tile use the same few offsets.
    order: Tensor  # (R,) int64: the row at each sorted place
    tiled: Tensor  # (T, 27, rows a tile) int32: the sorted table
    masks: Tensor  # (T,) int32: bit k says whether the tile uses offset k
    # For the weight gradient, a list of pairs, by offset and then by output row.
    sources: Tensor  # (27 R,) int32: input rows; those past the last pair are never read
    targets: Tensor  # (27 R,) int32: output rows
    ends: Tensor  # (27 T,) int64: where the pairs of each offset and unsorted tile end

    def multiply(self, x: Tensor, weight: Tensor) -> Tensor:
        with torch.cuda.device_of(x):
            return self._multiply(x, weight, mirror=False)

    def gradients(
        self, x: Tensor, weight: Tensor, grad: Tensor, needs_x: bool, needs_weight: bool
    ) -> tuple[Tensor | None, Tensor | None]:
        return (
            self._multiply(grad, weight.mT, mirror=True) if needs_x else None,
            self._weight_gradient(x, grad) if needs_weight else None,
        )

    def _multiply(self, x: Tensor, weight: Tensor, mirror: bool) -> Tensor:
        _, width, out_width = weight.shape
        tiles, _, tile = self.tiled.shape
        shape = _multiply_shape(width, out_width, x.dtype)
        out = x.new_empty(len(x), out_width)
        _multiply[(tiles * -(-out_width // (shape['OUT'] + shape['MORE'])),)](
            x, weight, out, self.order, self.tiled, self.masks,
            len(x), width, out_width, *weight.stride(), int(mirror), TILE=tile, **shape,
        )  # fmt: skip
        return out

    def _weight_gradient(self, x: Tensor, grad: Tensor) -> Tensor:
        width, out_width, tiles = x.shape[1], grad.shape[1], len(self.masks)
        shape = _weight_gradient_shape(width, out_width, x.dtype)
        blocks = 27 * -(-width // shape['IN']) * -(-out_width // (shape['OUT'] + shape['MORE']))
        splits = min(-(-WEIGHT_GRADIENT_PROGRAMS // blocks), -(-tiles // TILES_PER_SPLIT))
        parts = x.new_empty(splits, 27, width, out_width, dtype=torch.float32)
        _weight_gradient[(blocks, splits)](
            x, grad, parts, self.sources, self.targets, self.ends, tiles, width, out_width, **shape
        )
        return parts.sum(0)


def _columns(width: int, dtype: torch.dtype) -> dict[str, int]:
    """A program's output columns, as one or two blocks: 96 is 64 + 32."""
    if dtype not in (torch.float16, torch.bfloat16, torch.float32):
        raise InputError(f'The triton backend has no {dtype}; use the torch backend.')
    if width <= 32:
        return dict(OUT=32, MORE=0)
    if width <= 64 or dtype == torch.float32:
        return dict(OUT=64, MORE=0)
    return dict(OUT=64, MORE=32) if width % 96 == 0 else dict(OUT=128, MORE=0)


@cache
def _multiply_shape(width: int, out_width: int, dtype: torch.dtype) -> dict[str, Any]:
    step = 64 if width % 64 == 0 and dtype != torch.float32 else 32
    return dict(_columns(out_width, dtype), IN=step, num_warps=4, num_stages=5)


@cache
def _weight_gradient_shape(width: int, out_width: int, dtype: torch.dtype) -> dict[str, Any]:
    block = 128 if width > 64 and width != 192 and dtype != torch.float32 else 64
    return dict(_columns(out_width, dtype), IN=block, PAIRS=32, num_warps=4, num_stages=5)


@triton.jit
def _dot(a, b, total):
    # Three TF32 products give float32 its accuracy on the tensor cores; halves ignore the setting.
    return tl.dot(a, b, total, input_precision='tf32x3')


@triton.jit(do_not_specialize=['rows', 'mirror'])
def _multiply(
    x, weight, out, order, tiled, masks,
    rows, width, out_width, offset_stride, in_stride, out_stride, mirror,
    TILE: tl.constexpr, IN: tl.constexpr, OUT: tl.constexpr, MORE: tl.constexpr,
):  # fmt: skip
    """One program owns a tile of output rows and OUT + MORE of their columns."""
    blocks = tl.cdiv(out_width, OUT + MORE)
    tile, first = (
        (tl.program_id(0) // blocks).to(tl.int64),
        tl.program_id(0) % blocks * (OUT + MORE),
    )
    lane = tl.arange(0, TILE)
    column = first + tl.arange(0, OUT)[None, :]
    total = tl.zeros((TILE, OUT), tl.float32)
    if MORE:
        more_column = first + OUT + tl.arange(0, MORE)[None, :]
        more = tl.zeros((TILE, MORE), tl.float32)

    mask, used = tl.load(masks + tile), 0
    for bit in tl.static_range(27):
        used += mask >> bit & 1
    # A single loop over the tile's offsets and the input's channels, so that loads are pipelined.
    steps, step = tl.cdiv(width, IN), 0
    for _ in range(used * steps):
        lowest = (mask & -mask).to(tl.float32)
        k = (lowest.to(tl.int32, bitcast=True) >> 23) - 127  # its exponent
        source = tl.load(tiled + (tile * 27 + k) * TILE + lane)[:, None]
        channel = step * IN + tl.arange(0, IN)
        inside = channel < width
        a = tl.load(
            x + source.to(tl.int64) * width + channel[None, :], (source >= 0) & inside[None, :], 0.0
        )
        w = weight + tl.where(mirror != 0, 26 - k, k) * offset_stride + channel[:, None] * in_stride
        b = tl.load(w + column * out_stride, inside[:, None] & (column < out_width), 0.0)
        total = _dot(a, b, total)
        if MORE:
            c = tl.load(w + more_column * out_stride, inside[:, None], 0.0)
            more = _dot(a, c, more)
        last = step == steps - 1
        mask, step = tl.where(last, mask & mask - 1, mask), tl.where(last, 0, step + 1)

    place = tile * TILE + lane[:, None]
    out += tl.load(order + place, place < rows, 0) * out_width
    tl.store(out + column, total, (place < rows) & (column < out_width))
    if MORE:
        tl.store(out + more_column, more, place < rows)


@triton.jit(do_not_specialize=['tiles'])
def _weight_gradient(
    x, grad, parts, sources, targets, ends, tiles, width, out_width,
    PAIRS: tl.constexpr, IN: tl.constexpr, OUT: tl.constexpr, MORE: tl.constexpr,
):  # fmt: skip
    """One program sums a block of one offset's gradient over one split of the output rows.

    The programs of a split run together and read the same rows, mostly from the cache.
    """
    k, block = tl.program_id(0) % 27, tl.program_id(0) // 27
    split, splits = tl.program_id(1), tl.num_programs(1)
    channel = block % tl.cdiv(width, IN) * IN + tl.arange(0, IN)
    first = block // tl.cdiv(width, IN) * (OUT + MORE)
    column = first + tl.arange(0, OUT)[None, :]
    total = tl.zeros((IN, OUT), tl.float32)
    if MORE:
        more_column = first + OUT + tl.arange(0, MORE)[None, :]
        more = tl.zeros((IN, MORE), tl.float32)

    before = k * tiles + tiles * split // splits - 1
    begin = tl.load(ends + before, before >= 0, 0)
    count = (tl.load(ends + k * tiles + tiles * (split + 1) // splits - 1) - begin).to(tl.int32)
    for start in range(0, count, PAIRS):
        pair = start + tl.arange(0, PAIRS)
        source = tl.load(sources + begin + pair, pair < count, 0).to(tl.int64)[:, None]
        target = tl.load(targets + begin + pair, pair < count, 0).to(tl.int64)[:, None]
        real = (pair < count)[:, None]
        a = tl.load(x + source * width + channel[None, :], real & (channel < width)[None, :], 0.0)
        b = tl.load(grad + target * out_width + column, real & (column < out_width), 0.0)
        total = _dot(tl.trans(a), b, total)
        if MORE:
            c = tl.load(grad + target * out_width + more_column, real, 0.0)
            more = _dot(tl.trans(a), c, more)

    parts += ((split * 27 + k).to(tl.int64) * width + channel[:, None]) * out_width
    tl.store(parts + column, total, (channel < width)[:, None] & (column < out_width))
    if MORE:
        tl.store(parts + more_column, more, (channel < width)[:, None])
