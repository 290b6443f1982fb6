from pdnet.datasets.views import covering_frames, spread_frames
from pdnet.scenes import SceneFolder


def test_frames_are_spread_evenly():
    assert spread_frames(range(12), 3) == [2, 6, 10]
    assert spread_frames(range(2), 3) == [0, 1]


def test_coverage_prefers_a_new_view_to_a_repeated_one(rooms):
    scene = SceneFolder(rooms).scene('synthetic_000')
    first, second = scene.frames[:2]
    chosen = covering_frames([first] * 3 + [second] * 3, 2, scene.read_cloud())
    assert set(chosen) == {first, second}
