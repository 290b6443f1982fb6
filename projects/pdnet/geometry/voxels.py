"""Points to voxels, and the Morton keys that order them."""

from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from pdnet.errors import InputError

AXIS_BITS = 17
MAX_SCENES = 1 << (63 - 3 * AXIS_BITS)
# Short of 2 ** 16, so that the neighbours of a coarse voxel have keys too.
MAX_COORDINATE = 64_000


@dataclass(frozen=True)
class Voxels:
    """The occupied cells of a batch, scene by scene and in Morton order within a scene."""

    coords: Tensor  # (M, 4) int32: scene, x, y, z
    index: Tensor  # (N,) int64: each point's voxel


def voxelize(xyz: Tensor, scene: Tensor, voxel_size: float) -> Voxels:
    """Put the (N, 3) points `xyz`, of scenes `scene` (N,), on a grid anchored at the origin."""
    if not 0 < voxel_size < float('inf'):
        raise InputError(f'The voxel size must be positive, not {voxel_size}.')
    # CUDA turns division by a number into this product; spelled out, all devices agree.
    cells = (xyz * (1 / voxel_size)).floor()
    coords = torch.cat([scene[:, None].to(cells.dtype), cells], 1)
    if not in_range(coords):
        raise range_error(coords)
    coords = coords.int()
    keys, index = morton_keys(coords).unique(return_inverse=True)
    member = index.new_empty(len(keys))  # any one point of each voxel
    member.scatter_(0, index, torch.arange(len(index), device=index.device))
    return Voxels(coords.index_select(0, member), index)


def morton_keys(coords: Tensor) -> Tensor:
    """Turn (..., 4) int32 coordinates into int64 keys: the scene, then x, y, z interleaved.

    A key's last three bits are the voxel's octant, 4x + 2y + z, and the rest is its parent's
    key. Coordinates that are not `in_range` give meaningless keys.
    """
    parts, columns = _key_parts(coords.device)
    index = (coords & (1 << AXIS_BITS) - 1) + columns
    return parts.index_select(0, index.flatten()).view(coords.shape).sum(-1)


def in_range(coords: Tensor) -> Tensor:
    """Whether all (M, 4) coordinates have keys, as a tensor: the caller decides when to sync."""
    low, high = _limits(coords.device)
    return (coords.clamp(low, high) == coords).all()


def range_error(coords: Tensor) -> InputError:
    """The error for (M, 4) coordinates that are not `in_range`."""
    if not coords.isfinite().all():
        return InputError('Some points have coordinates that are NaN or infinite.')
    reach = coords[:, 1:].double().abs().max()
    if reach > MAX_COORDINATE:
        return InputError(
            f'A point lies {reach:,.0f} voxels from the origin, and the limit is '
            f'{MAX_COORDINATE:,}. Check that the points are in metres, move the scene to the '
            'origin, or use larger voxels.'
        )
    return InputError(
        f'Scene numbers run from {int(coords[:, 0].min())} to {int(coords[:, 0].max())}, and a '
        f'batch can hold scenes 0 to {MAX_SCENES - 1}.'
    )


@cache
def _limits(device: torch.device) -> tuple[Tensor, ...]:
    limits = [[0] + [-MAX_COORDINATE] * 3, [MAX_SCENES - 1] + [MAX_COORDINATE] * 3]
    return torch.tensor(limits, dtype=torch.int32, device=device).unbind()


@cache
def _key_parts(device: torch.device) -> tuple[Tensor, Tensor]:
    """What each value of each column adds to a key, and where the columns start in that table."""
    values = torch.arange(1 << AXIS_BITS)
    shifted = values ^ 1 << AXIS_BITS - 1  # two's complement to distance from the lowest value
    spread = torch.stack([(shifted >> bit & 1) << 3 * bit for bit in range(AXIS_BITS)]).sum(0)
    parts = torch.cat([values % MAX_SCENES << 3 * AXIS_BITS, spread << 2, spread << 1, spread])
    return parts.to(device), torch.arange(4, dtype=torch.int32, device=device) << AXIS_BITS
