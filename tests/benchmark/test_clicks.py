import argparse

import numpy as np
import pytest

from pdnet.benchmark import clicks, protocols
from pdnet.scenes import SceneFolder, write_classes, write_scene, write_split
from tests.quick import CLASSES, site


@pytest.fixture
def root(tmp_path):
    write_classes(tmp_path, CLASSES)
    write_scene(tmp_path, 'a', **site())
    write_scene(tmp_path, 'b', **site(9.0))
    write_split(tmp_path, 'test', ['b'])
    return tmp_path


def test_corrections_go_to_wrong_points_and_are_scored(root):
    truth, given = site()['labels'], []

    def all_ground(clicks, scenes):
        given[:] = clicks['a'].items()
        yield np.zeros_like(truth)

    scene, rng = SceneFolder(root).scene('a'), np.random.default_rng(0)
    ((budget, scores),) = protocols.correcting(all_ground, scene, [17], 10, rng)
    assert (budget, len(given), [label for _, label in given].count(0)) == (17, 17, 1)
    assert all(truth[point] == label for point, label in given)
    assert scores == pytest.approx(dict(mIoU=100 * (truth == 0).mean() / 3, mAcc=100 / 3))


@pytest.mark.parametrize('protocol', ['correcting', 'unseen', 'asked'])
def test_each_protocol_prints_its_rows_and_leaves_the_root_alone(protocol, root, quick, capsys):
    clicks.add_arguments(parser := argparse.ArgumentParser())
    before = set(root.rglob('*'))
    words = [protocol, str(root), '--clicks', '15', '--round', '5', '--seeds', '1']
    rows = clicks.run(parser.parse_args(words))
    assert [row['method'] for row in rows] == ['quick', 'forest'][: 1 + (protocol != 'asked')]
    assert min(row['mIoU'] for row in rows) > 75
    assert f'{rows[0]["mIoU"]:.1f}' in capsys.readouterr().out
    assert set(root.rglob('*')) == before
