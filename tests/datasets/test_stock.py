from dataclasses import replace

import numpy as np
import torch

from pdnet.datasets.loading import LoadScene
from pdnet.datasets.stock import PackStockInputs
from pdnet.scenes import SceneFolder


def load(rooms, training):
    folder = SceneFolder(rooms)
    start = dict(scene=folder.scene(folder.ids[0]), labelled=True, rng=np.random.default_rng(0))
    return LoadScene((64, 48), views=0, training=training)(start)


def test_the_drawn_motion_is_applied(rooms):
    results = load(rooms, training=True)
    scene, motion = results['inputs'], torch.tensor([[0.0, 1, 0, 5], [1, 0, 0, 0], [0, 0, 2, 0]])
    results['inputs'] = replace(scene, motion=motion[None])
    packed = PackStockInputs(('intensity', 'colour'))(results)
    x, y, z = scene.xyz.T
    expected = torch.stack([y + 5, x, 2 * z, scene.intensity, *(scene.colour.T / 127.5 - 1)], 1)
    torch.testing.assert_close(packed['inputs']['points'], expected)
    assert torch.equal(packed['data_samples'].gt_pts_seg.pts_semantic_mask, scene.labels.long())


def test_points_without_coordinates_keep_their_place_for_scoring(rooms):
    results = load(rooms, training=False)
    xyz = results['inputs'].xyz
    usable = results['data_samples'].usable = torch.arange(len(xyz)) % 3 > 0
    results['inputs'] = results['inputs'].points(usable.nonzero()[:, 0])
    points = PackStockInputs()(results)['inputs']['points']
    assert torch.equal(points[usable, :3], xyz[usable])
