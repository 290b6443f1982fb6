import numpy as np

from pdnet.scenes import SceneFolder
from pdnet.scenes.alignment import link_views
from pdnet.sources.synthetic import write_rooms


def test_points_and_views_show_the_same_room(tmp_path):
    write_rooms(tmp_path, train=2, val=1, views=3)
    folder = SceneFolder(tmp_path)
    assert folder.split('train') + folder.split('val') == folder.ids
    for scene in map(folder.scene, folder.ids):
        cloud = scene.read_cloud()
        assert (len(cloud), set(cloud.labels)) == (15_000, set(range(6)))
        links = link_views(cloud.xyz, [f.read_view(f.size, cloud.origin) for f in scene.frames])
        truth = np.stack([frame.read_label() for frame in scene.frames]).ravel()[links.cells(1)]
        assert len(truth) > 7000
        assert (truth == cloud.labels[links.point]).mean() > 0.97


def test_the_seed_decides_the_rooms(tmp_path):
    def points(seed):
        write_rooms(tmp_path, train=1, val=0, views=1, size=(16, 12), seed=seed, points=100)
        return (tmp_path / 'scenes/synthetic_000/points.ply').read_bytes()

    assert points(1) == points(1) != points(2)
