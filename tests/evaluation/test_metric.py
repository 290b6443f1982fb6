import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from mmdet3d.evaluation import seg_eval

from pdnet.evaluation.metric import DualModalMetric
from pdnet.scenes import IGNORE

CLASSES = ['floor', 'wall', 'only predicted', 'never predicted', 'absent']


def labelling(rng, shape):
    truth = rng.choice([0, 1, 3, IGNORE], shape).astype(np.uint8)
    noise = rng.integers(0, 3, shape)
    return truth, np.where((truth < 2) & (rng.random(shape) < 0.6), truth, noise)


def sample(name, points, frames=()):
    return dict(
        scene=SimpleNamespace(id=name, meta={}),
        gt_pts_seg=dict(pts_semantic_mask=torch.tensor(points[0])),
        pred_pts_seg=dict(pts_semantic_mask=torch.tensor(points[1])),
        gt_frames={str(i): torch.tensor(truth) for i, (truth, _) in enumerate(frames)},
        pred_frames={str(i): torch.tensor(guess).byte() for i, (_, guess) in enumerate(frames)},
    )


def evaluate(samples, tmp_path, size=None, classes=CLASSES):
    metric = DualModalMetric(str(tmp_path / 'metrics.json'))
    metric.dataset_meta = dict(classes=classes, split='val')
    metric.process(None, samples)
    figures = metric.evaluate(size or len(samples))
    report = json.loads((tmp_path / 'metrics.json').read_text())
    assert figures.items() <= report.items()
    return report


@pytest.mark.filterwarnings('ignore:invalid value')
@pytest.mark.parametrize('modality', ['3d', '2d'])
def test_scores_are_those_of_mmdet3ds_seg_eval(tmp_path, modality):
    rng = np.random.default_rng(0)
    points = [labelling(rng, count) for count in (7, 900, 60)]
    frames = [[labelling(rng, (6, 9)) for _ in range(count)] for count in (3, 0, 1)]
    report = evaluate(list(map(sample, 'abc', points, frames)), tmp_path)

    pairs = points if modality == '3d' else [frame for scene in frames for frame in scene]
    truth, predicted = ([pair[side].ravel() for pair in pairs] for side in (0, 1))
    expected = seg_eval(truth, predicted, dict(enumerate(CLASSES)), IGNORE)
    for ours, theirs in dict(mIoU='miou', mAcc='acc_cls', OA='acc').items():
        assert report[f'{modality}/{ours}'] == pytest.approx(100 * expected[theirs])
    per_class = {name: 100 * expected[name] for name in CLASSES[:-1]} | dict(absent=None)
    assert report[f'{modality}/IoU'] == pytest.approx(per_class)
    assert (report['split'], report['scenes']) == ('val', 3)
    assert report['frames'] == dict(a=['0', '1', '2'], c=['0'])


def test_padding_between_ranks_is_not_counted(tmp_path):
    right, wrong = sample('a', ([0, 1], [0, 1])), sample('b', ([0, 1], [1, 0]))
    assert evaluate([right, wrong, right], tmp_path, size=2)['3d/OA'] == 50


def test_a_modality_without_truth_gets_no_figure(tmp_path):
    report = evaluate([sample('a', ([IGNORE], [0]), [([[1]], [[1]])])], tmp_path)
    assert report['2d/mIoU'] == 100
    assert not any(key.startswith('3d') for key in report)


def test_byte_labels_of_many_classes_do_not_overflow(tmp_path):
    labels = np.arange(200, dtype=np.uint8)
    samples = [sample('a', (labels, labels), [(labels[None], labels[None])])]
    report = evaluate(samples, tmp_path, classes=list(map(str, labels)))
    assert report['3d/mIoU'] == report['2d/mIoU'] == 100
