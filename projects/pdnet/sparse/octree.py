"""Parents, children and neighbours of voxels, from one sort and one wait for the device.

A table is (output rows, offsets) int32 and names the input row at each offset, or -1. Offsets
run through x, y, z with z fastest, as in a flattened dense kernel.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from pdnet.errors import InputError
from pdnet.geometry.voxels import in_range, morton_keys, range_error
from pdnet.sparse.structures import Capacity


@dataclass(frozen=True)
class Branching:
    """How the R rows of a level hang from the R' rows of the next."""

    slots: Tensor  # (R,) int32: 8 * parent + octant; -1 for padding
    children: Tensor  # (R', 8) table


@dataclass(frozen=True)
class Octree:
    """All levels of a batch. Those above level 0 are in Morton order."""

    counts: Tensor | None  # (depth,) int64: voxels at each level; None if nothing is padded
    branchings: tuple[Branching, ...]  # one for each level but the coarsest
    top: Tensor  # the 3x3x3 table of the coarsest level

    def tables(self, refine: Callable[[Tensor, Branching], Tensor]) -> list[Tensor]:
        """Every level's 3x3x3 table, by `refine_neighbours` or its twin."""
        tables = [self.top]
        for branching in reversed(self.branchings):
            tables.insert(0, refine(tables[0], branching))
        return tables


def build_octree(coords: Tensor, depth: int, capacity: Capacity | None = None) -> Octree:
    """Group (M, 4) voxels into `depth` levels."""
    keys, order = morton_keys(coords.int()).sort()
    shifts = torch.arange(0, 3 * depth, 3, device=keys.device)
    keys = keys >> shifts[:, None]  # (depth, M): the keys of each voxel's ancestors
    is_first = keys != keys.roll(1, 1)
    is_first[:, :1] = True
    counts = is_first.sum(1)
    # One long scan, because CUDA is slow at a few long rows.
    ancestors = is_first.flatten().cumsum(0).view_as(keys)
    ancestors = ancestors - ancestors[:, :1]  # (depth, M): their rows
    ancestors[0] = order
    slots = torch.add(keys[:-1] & 7, ancestors[1:], alpha=8)  # (depth - 1, M)
    slots32, ancestors32 = slots.int(), ancestors.int()

    *sizes, valid = torch.cat([counts, in_range(coords)[None]]).tolist()
    if not valid:
        raise range_error(coords)
    check_distinct(len(coords), sizes[0])
    rows = [_padded(f'level{i}', size, capacity) for i, size in enumerate(sizes)]

    branchings = tuple(
        Branching(
            _scatter(slots32[i], ancestors[i], rows[i]),
            _scatter(ancestors32[i], slots[i], 8 * rows[i + 1]).view(-1, 8),
        )
        for i in range(depth - 1)
    )
    members = coords[_scatter(order, ancestors[-1], sizes[-1])].int()  # one of each top voxel
    wanted = torch.add(members[:, None], _steps(coords.device), alpha=2 ** (depth - 1))
    wanted = morton_keys(wanted) >> 3 * (depth - 1)
    found = torch.searchsorted(keys[-1], wanted).clamp_(max=len(coords) - 1)
    top = torch.where(keys[-1][found] == wanted, ancestors32[-1][found], -1)
    top = torch.nn.functional.pad(top, (0, 0, 0, rows[-1] - sizes[-1]), value=-1)
    return Octree(None if capacity is None else counts, branchings, top)


def refine_neighbours(coarse: Tensor, branching: Branching) -> Tensor:
    """A level's 3x3x3 table from the next level's: neighbours are children of neighbours."""
    children = torch.nn.functional.pad(branching.children, (0, 0, 1, 0), value=-1)
    around = children.index_select(0, coarse.flatten() + 1).view(-1, 27 * 8)
    tables = around.gather(1, _cousins(coarse.device).expand_as(around)).view(-1, 27)
    return tables.index_select(0, branching.slots)


def check_distinct(voxels: int, keys: int) -> None:
    """Refuse voxels that have fewer distinct keys than there are voxels."""
    if keys < voxels:
        raise InputError(f'Voxels must be distinct, but {voxels - keys} are repeats.')


def _padded(name: str, size: int, capacity: Capacity | None) -> int:
    rows = size if capacity is None else capacity(name, size)
    if rows < size:
        raise InputError(f'{name} needs {size} rows, but was given room for {rows}.')
    return rows


def _scatter(values: Tensor, index: Tensor, size: int) -> Tensor:
    return values.new_full((size,), -1).scatter_(0, index, values)


@cache
def _steps(device: torch.device) -> Tensor:
    """The (27, 4) differences between a voxel's coordinates and its neighbours'."""
    axis = torch.arange(-1, 2, dtype=torch.int32)
    return torch.cartesian_prod(axis[1:2], axis, axis, axis).to(device)


@cache
def _cousins(device: torch.device) -> Tensor:
    """For each octant and offset (8 * 27), 8 * the parent's offset + the neighbour's octant."""
    octants = torch.cartesian_prod(*[torch.arange(2)] * 3)
    cell = octants[:, None] + _steps(torch.device('cpu'))[:, 1:]  # (8, 27, 3), from -1 to 2
    index = ((cell >> 1) + 1) * torch.tensor([72, 24, 8]) + (cell & 1) * torch.tensor([4, 2, 1])
    return index.sum(-1).flatten().to(device)
