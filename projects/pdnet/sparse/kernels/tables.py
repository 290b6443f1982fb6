"""Kernels that build a level's neighbour table and lay it out for the convolution kernels."""

# Triton gives a kernel's annotations a meaning of its own.
# mypy: allow-untyped-defs

import itertools
from functools import cache

import torch
import triton
import triton.language as tl
from torch import Tensor

from pdnet.sparse.octree import Branching

TILE = 128  # output rows that one program of the convolution owns
REGION_BITS = 17  # rows are sorted within runs of 2 ** 17, whose features fit the L2 cache


def refine_neighbours(coarse: Tensor, branching: Branching) -> Tensor:
    """The twin of `octree.refine_neighbours`."""
    rows = len(branching.slots)
    table = coarse.new_empty(rows, 27)
    _refine[(-(-rows // 32),)](coarse, branching.slots, branching.children, table, rows, BLOCK=32)
    return table


def lay_out(table: Tensor) -> tuple[Tensor, ...]:
    """From an (R, 27) table to the fields of a `TilePlan`, with no wait for the device."""
    rows, tiles = len(table), -(-len(table) // TILE)
    keys, counts = table.new_empty(rows), table.new_empty(27 * tiles)
    _describe[(tiles,)](table, _key_groups(table.device), keys, counts, rows, REGION_BITS, TILE)
    order, ends = keys.sort(stable=True).indices, counts.cumsum(0)
    tiled, masks = table.new_empty(tiles, 27, TILE), table.new_empty(tiles)
    sources, targets = table.new_empty(27 * rows), table.new_empty(27 * rows)
    _arrange[(tiles,)](table, order, ends, tiled, masks, sources, targets, rows, TILE, num_warps=8)
    return order, tiled, masks, sources, targets, ends


def take(x: Tensor, index: Tensor) -> Tensor:
    """The rows `index` of x, with zeros for -1."""
    rows, width = len(index), x.shape[1]
    out = x.new_empty(rows, width)
    with torch.cuda.device_of(x):
        _take[(-(-rows // 128),)](x.contiguous(), index, out, rows, width, BLOCK=128)
    return out


@cache
def _key_groups(device: torch.device) -> Tensor:
    """Sets of offsets, as bit masks: the cube's 8 corners, 12 edges and 6 faces.

    A row's sort key says which sets hold any of its neighbours, with the faces most significant.
    That groups rows by the way that their surface lies, and leaves a tile fewer offsets to visit
    than sorting by the neighbours themselves does.
    """
    cube = list(itertools.product((-1, 0, 1), repeat=3))
    parts = sorted(cube, key=lambda part: part.count(0))[:-1]
    groups = [
        sum(
            1 << k
            for k, offset in enumerate(cube)
            if all(side in (0, step) for side, step in zip(part, offset, strict=True))
        )
        for part in parts
    ]
    return torch.tensor(groups + [0] * 6, dtype=torch.int32, device=device)


@triton.jit(do_not_specialize=['rows'])
def _refine(coarse, slots, children, table, rows, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)[:, None]
    k = tl.arange(0, 32)[None, :]
    inside = (row < rows) & (k < 27)
    slot = tl.load(slots + row, row < rows, -1)
    # The neighbour's place, from 1 to 4, among the 6x6x6 children of the parent's neighbours.
    x, y, z = (slot >> 2 & 1) + k // 9 + 1, (slot >> 1 & 1) + k // 3 % 3 + 1, (slot & 1) + k % 3 + 1
    offset = (x >> 1) * 9 + (y >> 1) * 3 + (z >> 1)
    parent = tl.load(coarse + (slot >> 3).to(tl.int64) * 27 + offset, inside & (slot >= 0), -1)
    child = tl.load(children + parent * 8 + (x & 1) * 4 + (y & 1) * 2 + (z & 1), parent >= 0, -1)
    tl.store(table + row * 27 + k, child, inside)


@triton.jit(do_not_specialize=['rows'])
def _describe(table, groups, keys, counts, rows, REGION_BITS: tl.constexpr, TILE: tl.constexpr):
    """Each row's sort key, and each tile's number of pairs at each offset."""
    tile = tl.program_id(0)
    row, k = tile.to(tl.int64) * TILE + tl.arange(0, TILE), tl.arange(0, 32)
    inside = (row < rows)[:, None] & (k < 27)[None, :]
    present = (tl.load(table + row[:, None] * 27 + k[None, :], inside, -1) >= 0).to(tl.int32)
    tl.store(counts + k * tl.num_programs(0) + tile, tl.sum(present, 0), k < 27)

    mask = tl.sum(present << k[None, :], 1)
    touched = (mask[:, None] & tl.load(groups + k)[None, :]) != 0
    key = tl.sum(touched.to(tl.int32) << k[None, :], 1)
    for i in tl.static_range(5):  # in Gray code order, consecutive keys differ in one set
        key ^= key >> (1 << i)
    tl.store(keys + row, (row >> REGION_BITS & 31).to(tl.int32) << 26 | key, row < rows)


@triton.jit(do_not_specialize=['rows'])
def _arrange(table, order, ends, tiled, masks, sources, targets, rows, TILE: tl.constexpr):
    """One tile of the sorted table, and the pairs of one tile of the unsorted table."""
    tile = tl.program_id(0).to(tl.int64)
    lane, k = tl.arange(0, TILE)[None, :], tl.arange(0, 32)[:, None]
    row = tile * TILE + lane
    inside = (row < rows) & (k < 27)

    source = tl.load(table + tl.load(order + row, row < rows, 0) * 27 + k, inside, -1)
    tl.store(tiled + (tile * 27 + k) * TILE + lane, source, k < 27)
    used = (tl.max(source, 1) >= 0).to(tl.int32)
    tl.store(masks + tile, tl.sum(used << tl.arange(0, 32)))

    source = tl.load(table + row * 27 + k, inside, -1)
    remaining = tl.cumsum((source >= 0).to(tl.int32), 1, reverse=True)
    pair = tl.load(ends + k * tl.num_programs(0) + tile, k < 27, 0) - remaining
    tl.store(sources + pair, source, source >= 0)
    tl.store(targets + pair, row.to(tl.int32), source >= 0)


@triton.jit(do_not_specialize=['rows'])
def _take(x, index, out, rows, width, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)[:, None]
    source = tl.load(index + row, row < rows, -1).to(tl.int64)
    for start in range(0, width, 32):
        column = start + tl.arange(0, 32)[None, :]
        values = tl.load(x + source * width + column, (source >= 0) & (column < width), 0.0)
        tl.store(out + row * width + column, values, (row < rows) & (column < width))
