import json
import shutil

import numpy as np
import pytest

from pdnet.errors import InputError
from pdnet.scenes import IGNORE, Scene, SceneFolder
from pdnet.scenes.alignment import link_views
from pdnet.scenes.check import check_scene
from pdnet.sources import nuscenes, semantickitti
from tests.sources import lidar_files as files


@pytest.fixture
def kitti(tmp_path):
    return files.write_kitti(tmp_path / 'KITTI odométrie')


@pytest.fixture
def nusc(tmp_path):
    return files.write_nuscenes(tmp_path / 'nuscenes')


def prepared(importer, source, root):
    assert not importer.prepare(source, root).failed
    return SceneFolder(root)


def links_of(scene):
    """Each frame's links, at its own size."""
    cloud = scene.read_cloud()
    views = {frame.name: frame.read_view(frame.size, cloud.origin) for frame in scene.frames}
    return {name: link_views(cloud.xyz, [view], occlusion=False) for name, view in views.items()}


def test_the_real_kitti_frame_has_its_known_points_in_view(shared_data, tmp_path):
    scene = prepared(semantickitti, shared_data / 'semantickitti', tmp_path).scene('00_000000')
    assert len(links_of(scene)['image_2'].point) == 19_369
    report = check_scene(scene)
    assert (report.points, report.problems) == (124_668, [])
    assert report.seen_share == pytest.approx(19_369 / 124_668, abs=1e-4)  # no occlusion test


def test_the_real_nuscenes_frame_has_its_known_points_in_view(shared_data, tmp_path):
    source = shutil.copytree(shared_data / 'nuscenes', tmp_path / 'source')
    source.chmod(0o755)
    info = json.loads((source / 'calibration.json').read_text())
    release = files.Release(source, 'v1.0-mini')
    (sample,) = release.add_scene('scene-0061', 1)
    mount, pose = np.array(info['lidar_points']['lidar2ego']), np.array(info['ego2global'])
    release.add_shot(sample, 'LIDAR_TOP', info['lidar_points']['lidar_path'], mount, pose)
    for channel, camera in info['images'].items():
        own_mount = np.array(camera['cam2ego'])
        own_pose = pose @ mount @ np.linalg.inv(own_mount @ camera['lidar2cam'])
        shot = camera['img_path'], own_mount, own_pose, camera['cam2img']
        release.add_shot(sample, channel, *shot)
    release.save()

    scene = prepared(nuscenes, source, tmp_path / 'root').scene('scene-0061_00')
    assert {name: len(links.point) for name, links in links_of(scene).items()} == dict(
        CAM_FRONT=3067,
        CAM_FRONT_RIGHT=3079,
        CAM_FRONT_LEFT=3704,
        CAM_BACK=4826,
        CAM_BACK_LEFT=4097,
        CAM_BACK_RIGHT=3379,
    )


def test_kitti_is_indexed_with_its_splits_and_classes(kitti, tmp_path):
    folder = prepared(semantickitti, kitti, tmp_path / 'root')
    assert [folder.split(name) for name in ('train', 'val', 'test')] == [
        [f'{sequence}_000000', f'{sequence}_000001'] for sequence in ('00', '08', '11')
    ]
    assert {path.name for path in (folder.root / 'scenes').glob('*/*')} == {'meta.json'}
    points, kind = files.scan(8)
    cloud = folder.scene('08_000000').read_cloud()
    classes = [folder.classes.index('road'), folder.classes.index('building'), IGNORE]
    np.testing.assert_array_equal(cloud.labels, np.array(classes)[kind])
    np.testing.assert_allclose(cloud.xyz + cloud.origin, points[:, :3], rtol=1e-6, atol=1e-5)
    np.testing.assert_array_equal(cloud.intensity, points[:, 3])
    assert (folder.scene('08_000000').read_cloud(labels=False).labels == IGNORE).all()
    assert [folder.scene(name).has_labels for name in ('08_000000', '11_000000')] == [True, False]


def test_kitti_pixels_are_p2_times_tr_rounded_down(kitti, tmp_path):
    links = links_of(prepared(semantickitti, kitti, tmp_path / 'root').scene('00_000000'))
    in_camera = files.scan(0)[0][:, :3] @ files.LOOKING_FORWARD[:3, :3].T + (0.06, -0.1, -0.296)
    u, v, z = files.MATRIX @ in_camera.T
    pixels = np.floor([u / z, v / z]).T
    inside = (z > 0) & (pixels >= 0).all(1) & (pixels < files.SIZE).all(1)
    np.testing.assert_array_equal(links['image_2'].point, np.flatnonzero(inside))
    np.testing.assert_array_equal(links['image_2'].column, pixels[inside, 0])
    np.testing.assert_array_equal(links['image_2'].row, pixels[inside, 1])


def test_nuscenes_agrees_with_its_devkit(nusc, tmp_path):
    from nuscenes import NuScenes
    from nuscenes.eval.lidarseg.utils import LidarsegClassMapper

    folder = prepared(nuscenes, nusc, tmp_path / 'root')
    assert folder.split('val') == ['scene-0103_00', 'scene-0916_00']
    assert folder.split('test') == ['scene-0077_00', 'scene-0077_01']
    devkit = NuScenes('v1.0-mini', str(nusc), verbose=False)
    mapper = LidarsegClassMapper(devkit)
    assert ['ignore', *folder.classes] == list(mapper.coarse_name_2_coarse_idx_mapping)
    ours = {raw: label for label, ids in enumerate(nuscenes.RAW_IDS.values(), 1) for raw in ids}
    assert ours == {k: v for k, v in mapper.fine_idx_2_coarse_idx_mapping.items() if v}

    scene, shots = (
        folder.scene('scene-0061_01'),
        devkit.get('sample', 'scene-0061-sample-1')['data'],
    )
    np.testing.assert_allclose(scene.read_cloud().intensity, files.scan(1)[0][:, 3], atol=1e-6)
    for name, links in links_of(scene).items():
        theirs, _, _ = devkit.explorer.map_pointcloud_to_image(shots['LIDAR_TOP'], shots[name])
        pixels = np.column_stack([links.column, links.row])
        within_margin = ((pixels >= 1) & (pixels < np.subtract(files.SIZE, 1))).all(1)
        assert within_margin.sum() > 50
        np.testing.assert_allclose(pixels[within_margin] + 0.5, theirs[:2].T, atol=0.51)


def test_a_second_import_follows_data_that_moved(kitti, tmp_path):
    root = prepared(semantickitti, kitti, tmp_path / 'root').root
    assert len(semantickitti.prepare(kitti / 'dataset' / 'sequences', root).kept) == 6
    moved = kitti.rename(tmp_path / 'moved')
    with pytest.raises(InputError, match='if the data moved'):
        SceneFolder(root).scene('00_000000').read_cloud()
    assert len(semantickitti.prepare(moved, root).written) == 6
    assert len(SceneFolder(root).scene('00_000000').read_cloud()) == 1200


def test_a_damaged_scan_fails_alone(kitti, tmp_path):
    sequence = kitti / 'dataset' / 'sequences' / '00'
    for path in (sequence / 'velodyne' / '000000.bin', sequence / 'labels' / '000001.label'):
        path.write_bytes(path.read_bytes()[:-4])
    report = semantickitti.prepare(kitti, tmp_path / 'root')
    assert 'truncated' in report.failed['00_000000']
    assert 'a label for each of 1,200 points' in report.failed['00_000001']
    assert len(report.written) == 4


def test_kitti_needs_tr_only_where_it_has_images(kitti, tmp_path):
    sequence = kitti / 'dataset' / 'sequences' / '00'
    (sequence / 'calib.txt').write_text((sequence / 'calib.txt').read_text().partition('Tr')[0])
    with pytest.raises(InputError, match='needs the lines P2 and Tr'):
        semantickitti.prepare(kitti, tmp_path / 'root')
    shutil.rmtree(sequence / 'image_2')
    assert 'without images: 2' in semantickitti.prepare(kitti, tmp_path / 'root').notes[0]


def test_a_partial_nuscenes_download_is_noted(nusc, tmp_path):
    (nusc / 'samples' / 'LIDAR_TOP' / 'scene-0061-sample-0.pcd.bin').unlink()
    (nusc / 'samples' / 'CAM_BACK' / 'scene-0061-sample-1.jpg').unlink()
    report = nuscenes.prepare(nusc, tmp_path / 'root')
    assert (report.failed, report.notes) == ({}, ['a partial copy: 5 of 6 key frames'])
    frames = SceneFolder(tmp_path / 'root').scene('scene-0061_01').frames
    assert [frame.name for frame in frames] == ['CAM_FRONT']


@pytest.mark.parametrize(('text', 'cause'), [('[{"tok', 'not valid JSON'), ('[]', 'are damaged')])
def test_damaged_nuscenes_tables_are_named(text, cause, nusc, tmp_path):
    (nusc / 'v1.0-test' / 'ego_pose.json').write_text(text)
    with pytest.raises(InputError, match=cause):
        nuscenes.prepare(nusc, tmp_path / 'root')
    assert not (tmp_path / 'root').exists()


@pytest.mark.parametrize('importer', [semantickitti, nuscenes])
def test_a_wrong_source_is_named(importer, tmp_path):
    with pytest.raises(InputError, match='here; expected'):
        importer.prepare(tmp_path, tmp_path / 'root')


def test_a_damaged_index_is_named(tmp_path):
    (tmp_path / 'meta.json').write_text('{"sweep": {"points": 3}}')
    with pytest.raises(InputError, match='damaged sweep'):
        Scene(tmp_path).read_cloud()


@pytest.mark.parametrize('columns', [3, 5, 6])
def test_a_bin_of_another_layout_is_refused(columns, tmp_path):
    points = files.scan(0)[0]
    np.tile(points, 2)[:, :columns].tofile(tmp_path / 'scan.bin')
    with pytest.raises(InputError, match='rows of 4 floats'):
        Scene(tmp_path / 'scan.bin').read_cloud()
