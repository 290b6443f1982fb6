import argparse
from urllib.request import ProxyHandler, build_opener

import numpy as np

from pdnet.apis import Predictor, label_scenes
from pdnet.cli import main, view
from pdnet.palette import make_palette
from pdnet.scenes import Scene
from pdnet.visualization.viewer import legend


def test_the_viewer_serves_a_prediction_to_this_machine(trained, rooms, tmp_path):
    scene = Scene(rooms / 'scenes/synthetic_000')
    label_scenes(Predictor(trained / 'iter_6.pth'), scene.path, tmp_path, pictures=False)
    parser = argparse.ArgumentParser()
    view.add_arguments(parser)
    viewer = view.start(parser.parse_args([str(scene.path), '--pred', str(tmp_path), '--port=0']))
    try:
        assert viewer.server.get_host() == '127.0.0.1'
        address = f'http://127.0.0.1:{viewer.server.get_port()}'
        with build_opener(ProxyHandler({})).open(address, timeout=30) as page:
            assert page.status == 200
        assert list(viewer.layers) == ['input', 'truth', 'prediction', 'errors', 'confidence']
        cloud, palette = scene.read_cloud(), make_palette(6)
        predicted = Scene(tmp_path / scene.id).read_cloud().labels
        assert (viewer.points.colors == palette[predicted]).all()
        viewer.show('truth')
        assert (viewer.points.colors == palette[cloud.labels]).all()
        for camera, frame in zip(viewer.cameras, scene.frames, strict=True):
            np.testing.assert_allclose(camera.position + cloud.origin, frame.pose[:3, 3])
    finally:
        viewer.server.stop()


def test_names_stay_text():
    assert '<i>' not in legend('<i>hall', ['<i>wall'], make_palette(1))


def test_what_is_missing_is_named(rooms, tmp_path, capsys):
    scene = str(rooms / 'scenes/synthetic_000')
    for words, message in [
        ([str(rooms)], 'is a root'),
        ([scene, '--pred', str(tmp_path)], 'not a prediction'),
    ]:
        assert main(['view', *words]) == 1
        assert message in capsys.readouterr().err
