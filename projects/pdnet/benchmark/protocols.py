"""Three ways to spend simulated clicks, for any method that learns from them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from pdnet.evaluation.scores import confusion_matrix, score
from pdnet.labelling.learner import Learner
from pdnet.scenes import IGNORE, Scene

FEWEST_POINTS = 300
"""Of a class, among the scored points, for it to count."""

Clicks = Mapping[str, Mapping[int, int]]
"""By scene, the label of each clicked point."""

Result = tuple[int, dict[str, float]]
"""A number of clicks, and the mIoU and mAcc that they gave."""


class Method(Protocol):
    """Made for a set of scenes, whose labels it never reads."""

    def __call__(self, clicks: Clicks, scenes: Sequence[str]) -> Iterator[np.ndarray]:
        """Each of these scenes' (N,) labels, from these clicks alone."""


class Quick:
    """The quick model, as a `Session` runs it."""

    def __init__(self, learner: Learner) -> None:
        self.learner = learner

    def teach(self, clicks: Clicks) -> None:
        for scene in self.learner.scans.scenes:
            own = clicks.get(scene, {})
            self.learner.set_clicks(scene, np.array(list(own)), np.array(list(own.values())))

    def __call__(self, clicks: Clicks, scenes: Sequence[str]) -> Iterator[np.ndarray]:
        self.teach(clicks)
        for scene in scenes:
            result = self.learner.label(scene)
            assert result is not None
            yield result.labels().cpu().numpy()


def truth_of(scene: Scene) -> np.ndarray:
    """(N,) the labels of its usable points."""
    cloud = scene.read_cloud(clicks=False)
    return cloud.labels if cloud.usable is None else np.where(cloud.usable, cloud.labels, IGNORE)


def correcting(
    method: Method, scene: Scene, budgets: Sequence[int], a_round: int, rng: np.random.Generator
) -> Iterator[Result]:
    """One random click a class, then rounds of clicks on random points that are wrong."""
    truth = truth_of(scene)
    counted = np.flatnonzero(np.bincount(truth)[:IGNORE] >= FEWEST_POINTS)
    clickable = np.isin(truth, counted)
    points = [int(rng.choice(np.flatnonzero(truth == label))) for label in counted]

    def labelled() -> np.ndarray:
        return next(method({scene.id: {point: int(truth[point]) for point in points}}, [scene.id]))

    labels = labelled()
    for budget in budgets:
        while len(points) < budget and len(wrong := np.flatnonzero(clickable & (labels != truth))):
            count = min(a_round, budget - len(points), len(wrong))
            points += rng.choice(wrong, count, replace=False).tolist()
            labels = labelled()
        yield budget, _scores(_confusion(truth, labels))


def unseen(
    method: Method,
    train: Sequence[Scene],
    test: Sequence[Scene],
    budgets: Sequence[int],
    rng: np.random.Generator,
) -> Iterator[Result]:
    """Random clicks on some scenes, as many a class, and counts that are pooled over others."""
    truths = [truth_of(scene) for scene in train]
    truth, starts = np.concatenate(truths), np.cumsum([0, *map(len, truths)])
    present = np.flatnonzero(np.bincount(truth)[:IGNORE])
    for budget in budgets:
        clicks: dict[str, dict[int, int]] = {scene.id: {} for scene in train}
        for label in present:
            for point in rng.choice(np.flatnonzero(truth == label), max(budget // len(present), 1)):
                index = int(starts.searchsorted(point, 'right')) - 1
                clicks[train[index].id][int(point - starts[index])] = int(label)
        yield budget, _pooled(method, clicks, test)


def asked(
    quick: Quick,
    method: Method,
    train: Sequence[Scene],
    test: Sequence[Scene],
    budgets: Sequence[int],
    a_round: int,
) -> Iterator[Result]:
    """`method`, on the clicks that `quick` asks for. One on a point without truth is lost."""
    truths, spent = {scene.id: truth_of(scene) for scene in train}, 0
    clicks: dict[str, dict[int, int]] = {}
    for budget in budgets:
        while spent < budget:
            quick.teach(clicks)
            count = min(a_round, budget - spent)
            for scene, point in quick.learner.ask(truths, count):
                if truths[scene][point] != IGNORE:
                    clicks.setdefault(scene, {})[point] = int(truths[scene][point])
            spent += count
        yield budget, _pooled(method, clicks, test)


def _pooled(method: Method, clicks: Clicks, test: Sequence[Scene]) -> dict[str, float]:
    found = zip(test, method(clicks, [scene.id for scene in test]), strict=True)
    counts = (_confusion(truth_of(scene), labels) for scene, labels in found)
    return _scores(sum(counts, torch.zeros((), dtype=torch.long)))


def _confusion(truth: np.ndarray, labels: np.ndarray) -> Tensor:
    return confusion_matrix(torch.from_numpy(truth), torch.from_numpy(labels), IGNORE)


def _scores(confusion: Tensor) -> dict[str, float]:
    scores, counted = score(confusion), confusion.sum(1) >= FEWEST_POINTS
    return dict(mIoU=scores.iou[counted].mean().item(), mAcc=scores.accuracy[counted].mean().item())
