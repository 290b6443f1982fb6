import pytest

from pdnet.benchmark.scenes import voxel_coords, voxel_size_for, write_benchmark_scenes
from pdnet.scenes import SceneFolder
from pdnet.scenes.check import check_scene


def test_stacked_scenes_keep_their_links_and_reach_the_wanted_size(rooms, tmp_path):
    folder = write_benchmark_scenes(SceneFolder(rooms), tmp_path, count=2, parts=3)
    report = check_scene(folder.scene(folder.ids[0]))
    assert report.frames == 3
    assert report.seen_share > 0.05
    coords = voxel_coords(folder, 4, voxel_size_for(folder, 5000))
    assert len(coords.unique(dim=0)) == pytest.approx(4 * 5000, rel=0.05)
