import os
import shutil

import numpy as np
import pytest
import torch

from pdnet.apis.predictor import as_scene
from pdnet.errors import InputError
from pdnet.inference import lifting
from pdnet.labelling.cache import described
from pdnet.labelling.supervoxels import Patches, group_points, tones
from pdnet.labelling.views import Views
from pdnet.scenes import Scene
from pdnet.scenes.surface import Surface, thin
from pdnet.sources.synthetic import write_rooms
from tests.clouds import sheet
from tests.quick import site

CPU = torch.device('cpu')
SHAPE_MEANS = [
    -0.04, -0.041, -0.064, -0.08, 0.477, 0.125, 0.028, 0.142, 0.092, 0.026, 0.003, -0.062, 0.022,
]  # fmt: skip
PLACE_SPREADS = [
    0.027, 0.026, 0.004, 0.13, 0.102, 0.045, 0.029, 0.05, 0.015, 0.032, 0.018, 0.019, 0.03, 0.004,
    0.005, 0.004, 0.03, 0.004, 0.005, 0.004, 0.046,
]  # fmt: skip


def describe(scene):
    return described(scene, scene.read_cloud(labels=False), CPU)


def surface_of(scene):
    cloud = scene.read_cloud()
    table = thin(cloud, 0.05)[0]
    return cloud, Surface(lambda: table, 0.05, cloud.origin)


def test_supervoxels_keep_to_one_colour():
    xyz = sheet((0, 0, 0), (8, 8, 0), 0.1).astype(np.float32)
    red = xyz[:, 0] + 0.3 * xyz[:, 1] > 4.4
    colour = np.uint8([(100, 100, 100), (200, 40, 40)])[red.astype(int)]
    normal = np.tile(np.float32([0, 0, 1]), (len(xyz), 1))
    group = group_points(Patches(xyz, normal, tones(colour, np.zeros(len(xyz)))))
    assert set(np.bincount(group, red) / np.bincount(group)) == {0, 1}
    assert group.max() + 1 == 64


def test_points_get_the_features_of_their_own_pixels(rooms, monkeypatch):
    monkeypatch.setattr(lifting, 'encode', lambda image, _: torch.from_numpy(image).float())
    scene = Scene(rooms / 'scenes/synthetic_000')
    cloud, surface = surface_of(scene)
    frames = [(frame, 1.0) for frame in scene.frames]
    colours, seen = lifting.lift(frames, surface, cloud.xyz, 3, CPU)
    errors = abs(colours.numpy() - cloud.colour)[seen].mean(1)
    others = abs(colours.numpy() - np.roll(cloud.colour, 5000, 0))[seen].mean(1)
    assert 0.1 < seen.float().mean() < 0.9
    assert np.median(errors) < 0.5 * np.median(others)
    assert not colours[~seen].any()


def test_of_many_photos_a_few_are_taken(tmp_path):
    write_rooms(tmp_path, train=1, val=0, views=120, size=(64, 48), points=5000)
    scene = Scene(tmp_path / 'scenes/synthetic_000')
    photos = Views(scene, surface_of(scene)[1], lifting.SIZE).photos
    assert 10 < len({photo.name for photo in photos}) == len(photos) <= 36


@pytest.mark.parametrize(
    'xyz',
    [
        np.zeros((1, 3)),
        np.ones((40, 3)),
        np.float64([[0, 0, 0], [1, 0, 0]]),
        np.linspace((0, 0, 0), (3, 0, 0), 50),
        np.float64([[0, 0, 0], [np.nan, 0, 0], [0, 1, 0], [0, 0, 1]]),
    ],
    ids=['point', 'copies', 'pair', 'line', 'nan'],
)
def test_a_degenerate_cloud_has_finite_features(xyz, quick):
    found = describe(as_scene(xyz, up='z'))
    assert found.features.vectors().isfinite().all()
    assert found.features.place.isfinite().all()
    assert ((found.group == len(found)).numpy() == np.isnan(xyz).any(1)).all()
    assert (found.group[found.middle] == torch.arange(len(found))).all()


def test_features_stay_those_that_saved_models_were_fitted_to(quick):
    """If this fails on purpose, raise `VERSION`, and keep the old features for the old models."""
    scene = site()
    features = describe(as_scene(scene['xyz'], scene['colour'])).features
    np.testing.assert_allclose(features.shape.mean(0), SHAPE_MEANS, atol=0.004)
    np.testing.assert_allclose(features.place.std(0), PLACE_SPREADS, atol=0.006)


def test_the_cache_notices_points_and_photos_and_no_labels(rooms, quick, tmp_path, monkeypatch):
    monkeypatch.setenv('PDNET_CACHE', str(tmp_path / 'cache'))
    folder = shutil.copytree(rooms / 'scenes/synthetic_000', tmp_path / 'room')

    def encodes(scene, labels=False):
        quick.clear()
        found = described(scene, scene.read_cloud(labels), CPU)
        return bool(quick), found

    (made, first), (again, second) = encodes(Scene(folder)), encodes(Scene(folder), labels=True)
    assert (made, again) == (True, False)
    torch.testing.assert_close(vars(first.features), vars(second.features))

    (entry,) = (tmp_path / 'cache/descriptions').iterdir()
    content = bytearray(entry.read_bytes())
    content[len(content) // 2] ^= 1
    entry.write_bytes(content)
    assert encodes(Scene(folder))[0]
    photos = sorted((folder / 'color').iterdir())
    shutil.copy(photos[0], photos[1])
    assert encodes(Scene(folder))[0]


def test_the_cache_keeps_to_its_limit_and_drops_the_oldest(quick, tmp_path, monkeypatch):
    monkeypatch.setenv('PDNET_CACHE', str(tmp_path))
    scenes = [as_scene(sheet((0, 0, 0), (2, 2 + n / 100, 0), 0.1) * (1 + n)) for n in range(3)]
    describe(scenes[0])
    (first,) = (folder := tmp_path / 'descriptions').iterdir()
    monkeypatch.setenv('PDNET_CACHE_GB', str(2.6 * first.stat().st_size / 1e9))
    describe(scenes[1])
    (second,) = set(folder.iterdir()) - {first}
    os.utime(second, (1, 1))
    describe(scenes[2])
    assert (first.exists(), second.exists(), len(list(folder.iterdir()))) == (True, False, 2)
    monkeypatch.setenv('PDNET_CACHE_GB', 'lots')
    with pytest.raises(InputError, match='PDNET_CACHE_GB'):
        describe(scenes[0])
