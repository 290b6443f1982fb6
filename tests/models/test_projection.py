import pytest
import torch
import torch.nn.functional as F

from pdnet.geometry.pairs import Pairs
from pdnet.models.necks.projection import BidirectionalProjection
from pdnet.sparse import build_pyramid

GRID = (2, 3, 4)


@pytest.fixture
def site():
    torch.manual_seed(0)
    coords = F.pad(torch.randint(4, (40, 3)).unique(dim=0), (1, 0)).int()
    keys = torch.randint(len(coords) // 2 * 24, (30,)).unique()
    pairs = Pairs(keys // 24, keys % 24, torch.ones(len(keys)), len(coords), GRID)
    neck = BidirectionalProjection(5, 6).eval()
    return neck, torch.randn(len(coords), 5), torch.randn(24, 6), pairs, coords


def test_it_matches_dense_convolutions_and_a_loop_over_pairs(site):
    neck, voxels, pixels, pairs, coords = site
    x, y, z = coords[:, 1:].long().T

    def conv(layer, rows):
        dense = torch.zeros(rows.shape[1], 4, 4, 4)
        dense[:, x, y, z] = rows.T
        weight = layer.conv.weight.permute(2, 1, 0).unflatten(2, (3, 3, 3))
        return layer.norm(F.conv3d(dense, weight, padding=1)[:, x, y, z].T).relu()

    def carry(values, source, target, rows):
        means = [values[source[target == row]].mean(0) for row in range(rows)]
        return torch.stack(means).nan_to_num()

    lifted = carry(pixels, pairs.pixel, pairs.voxel, len(voxels))
    lifted = conv(neck.to_voxels, conv(neck.fuse_views, lifted))
    projected = carry(conv(neck.to_pixels, voxels), pairs.voxel, pairs.pixel, 24)
    image = torch.cat([pixels, projected], 1).view(*GRID, -1).permute(0, 3, 1, 2)
    image = neck.merge_pixels.norm(neck.merge_pixels.conv(image)).relu()
    expected = (
        conv(neck.merge_voxels, torch.cat([voxels, lifted], 1)),
        image.permute(0, 2, 3, 1).reshape(24, -1),
    )
    level = build_pyramid(coords).levels[0]
    for each in (pairs, pairs.padded(lambda count: count + 50)):
        torch.testing.assert_close(neck(voxels, pixels, each, level), expected)
