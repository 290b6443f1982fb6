"""Which of the files in a scene's folder is its cloud."""

import numpy as np
import pytest

from pdnet.errors import InputError
from pdnet.scenes import Scene
from pdnet.scenes.reading import Reading
from tests.cloud_files import save_cloud

XYZ, COLOUR = np.eye(3) + 0.5, np.eye(3, dtype='u1') * 200


def test_other_files_are_not_taken_for_the_cloud_and_do_not_stop_it(room):
    count = len(Scene(room).read_cloud())
    for name in ('notes.txt', 'trees.csv', 'mesh.obj', 'points.txt', 'points.obj', 'points.e57'):
        (room / name).write_text('1 2 3\n')
    assert len(Scene(room).read_cloud()) == count
    assert 'points.ply is read in the place of points.e57' in Scene(room).sources.cloud.notes()
    for path in room.glob('points.*'):
        path.unlink()
    assert Scene(room).sources.cloud.lifted


@pytest.mark.parametrize('suffix', ['.e57', '.glb'])
def test_millimetres_in_a_format_of_metres(room, suffix):
    cloud, in_mm = Scene(room).read_cloud(), Reading(unit='mm')
    true = save_cloud(room / f'm{suffix}', cloud.xyz, cloud.colour)
    false = save_cloud(room / f'mm{suffix}', cloud.xyz * 1000, cloud.colour)
    with pytest.raises(InputError, match='millimetres'):
        Scene(false).read_cloud()
    for path in (true, false):
        extent = np.ptp(Scene(path, reading=in_mm).read_cloud().xyz, axis=0)
        np.testing.assert_allclose(extent, np.ptp(cloud.xyz, axis=0), rtol=1e-4)


def test_a_cloud_must_be_called_points_and_be_the_only_one(tmp_path):
    (tmp_path / 'a.txt').write_text('1 2 3\n')
    save_cloud(tmp_path / 'scan.pcd', XYZ, COLOUR)
    with pytest.raises(InputError, match=r'scan\.pcd: .*name it points\.pcd'):
        Scene(tmp_path).read_cloud()
    save_cloud(tmp_path / 'Points.XYZ', XYZ, COLOUR)
    assert (Scene(tmp_path).read_cloud().colour == COLOUR).all()
    save_cloud(tmp_path / 'points.txt', XYZ, COLOUR)
    with pytest.raises(InputError, match='keep one'):
        Scene(tmp_path).read_cloud()
