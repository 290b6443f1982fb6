import pytest
import torch
from mmdet3d.structures import Det3DDataSample, PointData
from mmengine.registry import init_default_scope

from pdnet.models.stock import StockVoxelBranch, StockVoxelPreprocessor, stock_coordinates
from pdnet.scenes import IGNORE


def random_voxels(scenes, count=1500, extent=21):
    generator = torch.Generator().manual_seed(0)
    xyz = torch.randint(-5, extent - 5, (count, 3), generator=generator)
    scene = torch.randint(scenes, (count, 1), generator=generator)
    return torch.cat([scene, xyz + 7 * scene], 1).unique(dim=0).int()


def test_coordinates_are_shifted_scene_by_scene_into_a_grid_that_halves_evenly():
    coords = random_voxels(3)
    moved = stock_coordinates(coords, batch_first=True)
    assert moved.min() >= 0
    for scene in range(3):
        rows = coords[:, 0] == scene
        assert len((moved - coords)[rows].unique(dim=0)) == 1
        assert ((moved[rows, 1:].amax(0) + 1) % 16 == 0).all()
    assert torch.equal(stock_coordinates(coords, batch_first=False), moved.roll(-1, 1))


def test_the_preprocessor_averages_columns_and_votes_on_labels():
    points = torch.tensor(
        [[0.1, 0.1, 0.1, 2], [5.5, 0, 0, 9], [0.3, 0.3, 0.3, 4], [0.2, 0.2, 0.2, 0]]
    )
    labels = [torch.tensor([3, IGNORE, 1, 3]), torch.full((4,), IGNORE)]
    samples = [Det3DDataSample(gt_pts_seg=PointData(pts_semantic_mask=each)) for each in labels]
    data = dict(inputs=dict(points=[points, points]), data_samples=samples)
    result = StockVoxelPreprocessor(voxel_size=1)(data, training=True)
    voxels, (first, second) = result['inputs']['voxels'], result['data_samples']
    expected = torch.tensor([[0.2, 0.2, 0.2, 2], [5.5, 0, 0, 9]])
    torch.testing.assert_close(voxels['voxels'], expected.repeat(2, 1))
    assert voxels['coors'][:, 0].tolist() == [0, 0, 1, 1]
    assert second.point2voxel_map.tolist() == [0, 1, 0, 0]
    assert first.gt_pts_seg.voxel_semantic_mask.tolist() == [3, IGNORE]
    assert second.gt_pts_seg.voxel_semantic_mask.tolist() == [IGNORE, IGNORE]


@pytest.fixture
def branch():
    pytest.importorskip('spconv')
    init_default_scope('mmdet3d')
    torch.manual_seed(0)
    backbone = dict(
        type='MinkUNetBackbone',
        base_channels=8,
        encoder_channels=[8] * 4,
        decoder_channels=[8] * 4,
        sparseconv_backend='spconv',
    )
    StockVoxelBranch(backbone, 3, 8)  # a first build must leave the config as it was
    return StockVoxelBranch(backbone, 3, 8).eval()


def run(branch, features, coords):
    with pytest.raises(StopIteration) as end:
        next(branch.run(features, branch.build_pyramid(coords)))
    return end.value.value


def test_spconv_loses_no_border_voxel(branch):
    coords, counts = random_voxels(1), []
    for stage in branch.backbone.encoder:
        stage.register_forward_hook(lambda module, args, out: counts.append(len(out.features)))
    run(branch, torch.randn(len(coords), 3), coords)
    moved = stock_coordinates(coords, batch_first=True)
    assert counts == [len((moved[:, 1:] >> level).unique(dim=0)) for level in (1, 2, 3, 4)]


def test_the_result_depends_neither_on_threads_nor_on_other_scenes(branch):
    coords = random_voxels(2)
    features, second = torch.randn(len(coords), 3), coords[:, 0] == 1
    threads, results = torch.get_num_threads(), []
    try:
        for count in (1, 2):
            torch.set_num_threads(count)
            results.append(run(branch, features, coords))
    finally:
        torch.set_num_threads(threads)
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-8)
    alone = run(branch, features[second], coords[second] * torch.tensor([0, 1, 1, 1]).int())
    torch.testing.assert_close(alone, results[0][second], rtol=1e-4, atol=1e-8)
