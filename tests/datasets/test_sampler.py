from collections import Counter
from types import SimpleNamespace

from pdnet.datasets.sampler import Plan, StepSampler
from pdnet.datasets.splits import TrainingSplit


def places(labelled, unlabelled, steps):
    split = TrainingSplit(['a'] * labelled, ['b'] * unlabelled)
    sampler = StepSampler(SimpleNamespace(split=split), seed=0)
    sampler.plan = Plan(steps, batch_size=4, mixed_from=5, unlabelled_per_batch=2)
    return [draw.place for draw in sampler]


def test_phases_visit_each_scene_equally_often():
    drawn = places(5, 10, range(10))
    assert Counter(drawn[:20]) == dict.fromkeys(range(5), 4)
    assert [place < 5 for place in drawn[20:]] == [True, True, False, False] * 5
    assert Counter(drawn[20:]) == dict.fromkeys(range(5), 2) | dict.fromkeys(range(5, 15), 1)


def test_a_late_start_gives_the_same_batches():
    assert places(5, 10, range(7, 10)) == places(5, 10, range(10))[28:]


def test_without_unlabelled_scenes_batches_stay_full():
    assert Counter(places(5, 0, range(10))) == dict.fromkeys(range(5), 8)
