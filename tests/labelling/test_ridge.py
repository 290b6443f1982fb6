"""The kernel and its fits, against their equations written out."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from pdnet.labelling import likeness
from pdnet.labelling.asking import most_telling
from pdnet.labelling.examples import Examples
from pdnet.labelling.kernel import CHANNELS, STEPS, Features, kernel
from pdnet.labelling.measures import PLACE, SHAPE
from pdnet.labelling.ridge import fit_clicks, fit_labels


def examples(count, seed=0, scenes=2, spread=0.5):
    """Around three centres, which are the classes."""
    torch.manual_seed(0)
    centres = torch.randn(3, CHANNELS)
    torch.manual_seed(seed + 1)
    label, rows = torch.randint(3, (count,)), torch.arange(count)
    image = F.normalize(centres[label] + spread * torch.randn(count, CHANNELS)) * STEPS
    shape, place = 0.1 * torch.randn(count, SHAPE), 0.2 * torch.randn(count, PLACE)
    features = Features(image.round().char(), shape, place, (rows % scenes).int())
    return Examples(features, rows, torch.zeros(count, 3).double(), label, torch.ones(count))


def test_the_kernel_is_its_equation_also_far_from_the_origin():
    a, b = examples(7).features, examples(5, 1).features
    a.place[:, 0] += 500
    b.place[:, 0] += 500
    a.scene[0] = b.scene[0] = -1
    expected = torch.zeros(7, 5)
    for i, j in np.ndindex(7, 5):
        look = 2 - 2 * (a.image[i] / STEPS) @ (b.image[j] / STEPS)
        expected[i, j] = torch.exp(-(0.47**2) * look - (a.shape[i] - b.shape[j]).square().sum())
        if a.scene[i] == b.scene[j] >= 0:
            apart = 0.11**2 * look + (a.place[i] - b.place[j]).square().sum() + 1e-3
            expected[i, j] += 0.13 * torch.exp(-(apart**0.3))
    torch.testing.assert_close(kernel(a, b), expected, atol=1e-5, rtol=0)


def test_labels_that_are_all_anchors_give_weighted_ridge_regression():
    given, new = examples(60), examples(20, 1).features
    weight = given.label.bincount()[given.label] ** -0.5
    gram = kernel(given.features, given.features) + torch.diag(0.1 * weight.mean() / weight)
    expected = kernel(new, given.features) @ gram.inverse() @ F.one_hot(given.label).float()
    torch.testing.assert_close(fit_labels(given, 3, 100)(new), expected, atol=5e-3, rtol=0)


def test_few_anchors_keep_every_class():
    given = examples(3000)
    given.label[given.label == 2] = 1
    given.label[1234] = 2
    assert set(fit_labels(given, 3, 10).anchors.label.tolist()) == {0, 1, 2}


def test_clicks_correct_what_the_labels_taught_and_add_a_class():
    prior, clicks = fit_labels(examples(300), 3, 50), examples(4, 1)
    clicks.label[:] = 3
    both = prior + fit_clicks(clicks, 4, prior)
    assert (both(clicks.features).argmax(1) == 3).all()


@pytest.mark.parametrize('room', [2e9, 4 * 128 * 500, 0])
def test_kept_columns_give_what_a_fresh_fit_does(room, monkeypatch):
    monkeypatch.setattr(likeness, '_BYTES', room)
    scene, rng = examples(500, scenes=1), np.random.default_rng(0)
    kept, prior = likeness.Likeness(scene.features), fit_labels(examples(50, 1), 3, 20)
    for count in (5, 400, 3, 170, 171):
        added = fit_clicks(scene[torch.from_numpy(rng.integers(300, size=count))], 4, prior)
        expected = (prior + added)(scene.features)
        torch.testing.assert_close(kept.scores(prior, added, 4), expected, atol=1e-3, rtol=0)


def test_the_first_questions_cover_the_kinds_of_things():
    pool = examples(600, spread=0.2)
    assert sorted(pool.label[most_telling(pool.features, None, None, 3)].tolist()) == [0, 1, 2]


def test_questions_go_to_what_is_in_doubt_and_are_not_repeated():
    pool = examples(6000, spread=0.2)
    present = torch.where(pool.label[:, None] == 1, 1 / 3, F.one_hot(pool.label).float())
    assert pool.label[most_telling(pool.features, present, None, 3)].tolist() == [1, 1, 1]
    few = pool.features[:5]
    assert sorted(most_telling(few, None, few[:2], 9)) == [2, 3, 4]
