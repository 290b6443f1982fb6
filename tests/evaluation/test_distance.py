import numpy as np
import pytest
import torch

from pdnet.errors import InputError
from pdnet.evaluation.distance import DistanceBands, distance_table
from pdnet.scenes import IGNORE, Scene, write_scene


def test_each_band_is_scored_on_its_own_points(tmp_path):
    xyz = np.array([[3, 4, 0], [0, -9, 0], [9, 0, 0], [0, 6, 8], [15, 0, 0], [-60, 0, 0]], 'f4')
    sample = dict(
        scene=Scene(write_scene(tmp_path, 'sweep', xyz=xyz)),
        gt_pts_seg=dict(pts_semantic_mask=torch.tensor([0, 0, 1, 1, IGNORE, 2], dtype=torch.uint8)),
        pred_pts_seg=dict(pts_semantic_mask=torch.tensor([0, 1, 1, 1, 0, 0])),
    )
    bands = DistanceBands((10, 20, 30))
    curve = bands.summarise(bands.count_sample(sample, 3)['3d'])
    assert curve == {
        '0-10': dict(points=3, mIoU=50),
        '10-20': dict(points=1, mIoU=100),
        '20-30': dict(points=0, mIoU=None),
        '30+': dict(points=1, mIoU=0),
    }
    assert [row[2] for row in distance_table({'3d': curve}).rows] == [
        '50.00',
        '100.00',
        '-',
        '0.00',
    ]


@pytest.mark.parametrize('edges', [(0, 10), (20, 10), (float('nan'),)])
def test_edges_must_increase(edges):
    with pytest.raises(InputError, match='positive and increasing'):
        DistanceBands(edges)
