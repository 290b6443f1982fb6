import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from pdnet.errors import InputError
from pdnet.scenes import SceneFolder
from pdnet.sources import nyuv2


def test_splits():
    train, val, test = map(nyuv2.official_splits().get, ('train', 'val', 'test'))
    assert (len(train), len(set(val)), len(test)) == (795, 120, 654)
    assert (train[:3], test[:3]) == (['0003', '0004', '0005'], ['0001', '0002', '0009'])
    assert set(val) < set(train)
    assert not set(train) & set(test)


def test_the_mat_file(tmp_path):
    h5py = pytest.importorskip('h5py')
    rng = np.random.default_rng(0)
    colour = rng.integers(256, size=(3, 48, 64, 3), dtype=np.uint8)
    millimetres = rng.integers(500, 9000, size=(3, 48, 64))
    choice = rng.integers(4, size=(3, 48, 64))
    raw_ids = np.array([0, 21, 11, 5], np.uint16)  # void, wall, floor, chair
    with h5py.File(tmp_path / 'nyu_depth_v2_labeled.mat', 'w', userblock_size=512) as mat:
        mat['images'] = colour.transpose(0, 3, 2, 1)
        mat['depths'] = (millimetres / 1000).astype(np.float32).transpose(0, 2, 1)
        mat['labels'] = raw_ids[choice].transpose(0, 2, 1)

    assert nyuv2.prepare(tmp_path, tmp_path / 'root').written == ['0001', '0002', '0003']
    folder = SceneFolder(tmp_path / 'root')
    assert (folder.split('train'), folder.split('test')) == (['0003'], ['0001', '0002'])
    scene = folder.scene('0002')
    view = scene.frames[0].read_view((64, 48), np.zeros(3))
    np.testing.assert_array_equal(view.image, colour[1])
    np.testing.assert_array_equal(view.depth, millimetres[1])
    expected = np.array([255, *map(folder.classes.index, ('wall', 'floor', 'chair'))])
    np.testing.assert_array_equal(scene.read_cloud().labels, expected[choice[1]].ravel())


def test_real_frames_have_level_floors(shared_data, tmp_path):
    subprocess.run([sys.executable, shared_data / 'unpack_nyuv2.py', tmp_path, '12'], check=True)
    (tmp_path / 'depth/0005.png').unlink()
    report = nyuv2.prepare(tmp_path, tmp_path / 'root')
    assert list(report.failed) == ['0005']

    folder = SceneFolder(tmp_path / 'root')
    tilts = []
    for scene_id in folder.ids:
        cloud = folder.scene(scene_id).read_cloud()
        floor = cloud.xyz[cloud.labels == folder.classes.index('floor')]
        if len(floor) > 2000:
            normal = np.linalg.svd(floor - floor.mean(axis=0), full_matrices=False)[2][2]
            tilts.append(np.degrees(np.arccos(abs(normal[2]))))
            assert -2 < np.median(floor[:, 2]) < -0.7
    assert np.median(tilts) < 7
    void = np.asarray(Image.open(tmp_path / f'label40/{scene_id}.png')).ravel() == 0
    np.testing.assert_array_equal(cloud.labels == 255, void)
    assert nyuv2.prepare(tmp_path, tmp_path / 'root').kept == folder.ids


def test_a_wrong_source_is_named(tmp_path):
    pytest.importorskip('h5py')
    with pytest.raises(InputError, match='found neither'):
        nyuv2.prepare(tmp_path, tmp_path / 'root')
    (tmp_path / 'half.mat').write_bytes(b'MATLAB 7.3')
    with pytest.raises(InputError, match=r'half\.mat: truncated'):
        nyuv2.prepare(tmp_path / 'half.mat', tmp_path / 'root')
    assert not (tmp_path / 'root').exists()
