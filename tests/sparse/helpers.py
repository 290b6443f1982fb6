"""Inputs and dense references for the sparse tests."""

import pytest
import torch

TOLERANCE = {torch.float32: 1e-4, torch.float16: 3e-3, torch.bfloat16: 2e-2}


def skip_unless_supported(dtype, target):
    if target == ('triton', 'cpu') and dtype == torch.bfloat16:
        pytest.skip("Triton's interpreter has no bfloat16 arithmetic")
    if target[1] == 'cpu' and dtype == torch.float16 and torch.__version__ < (2, 2):
        pytest.skip('this torch has no float16 autocast on a CPU')


def random_coords(count, extent=(9, 7, 11), scenes=2, seed=0):
    """Distinct voxels in random order, on both sides of the origin."""
    axes = [torch.arange(scenes)] + [torch.arange(size) - size // 2 for size in extent]
    cells = torch.cartesian_prod(*axes)
    order = torch.randperm(len(cells), generator=torch.Generator().manual_seed(seed))
    return cells[order[:count]].int()


def level_coords(pyramid, coords):
    """Each level's coordinates, in units of its stride, found by following `parent`."""
    result = [coords.long().cpu()]
    for level in pyramid.levels[:-1]:
        fine = result[-1]
        halved = torch.cat([fine[:, :1], fine[:, 1:] >> 1], 1)
        coarse = torch.full_like(halved.unique(dim=0), -999)
        coarse[level.parent[: len(fine)].cpu()] = halved
        result.append(coarse)
    return result


def to_dense(x, coords, size):
    """(M, C) rows on a (2, C, size, size, size) grid that has the origin in its middle."""
    grid = x.new_zeros(2, size, size, size, x.shape[1])
    return grid.index_put(_grid_index(coords, size), x).movedim(-1, 1)


def from_dense(grid, coords):
    return grid.movedim(1, -1)[_grid_index(coords, grid.shape[-1])]


def dense_kernel(weight):
    """(offsets, in, out) as conv3d's (out, in, x, y, z)."""
    size = round(len(weight) ** (1 / 3))
    return weight.permute(2, 1, 0).unflatten(2, (size,) * 3)


def assert_near(actual, expected, tolerance):
    """Compare by relative error over the whole tensor; NaN never passes."""
    assert actual.shape == expected.shape
    actual, expected = actual.detach().cpu().double(), expected.detach().cpu().double()
    assert (actual - expected).norm() <= tolerance * expected.norm() + 1e-12


def _grid_index(coords, size):
    return coords[:, 0], *(coords[:, 1:] + size // 2).T
