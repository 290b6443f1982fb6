"""Kernel ridge regression onto the classes, in closed form.

A cloud's labels are many, and are fitted through a sample of anchors (Nystrom's method). Clicks are
few, and each is an anchor. They fit what the labels left wrong, so a click never waits for those.
"""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pdnet.labelling.examples import Examples
from pdnet.labelling.kernel import Features, blocks, kernel
from pdnet.limits import MAX_CLASSES

MOST_CLICKS = 4000
"""Any more are fitted as labels are, since the time grows with the cube of their number."""

_CLICK_RIDGE = 0.04
_LABEL_RIDGE = 0.1
_BALANCE = 0.5  # the power of its rarity, by which a class's labels count more


@dataclass(frozen=True)
class Scorer:
    """Each class's score is a weighted sum of the likeness to the anchors."""

    anchors: Examples
    weights: Tensor  # (A, K)

    def __call__(self, features: Features) -> Tensor:
        """(n, K)."""
        return weighted_likeness(features, self.anchors.features, self.weights)

    def __add__(self, other: 'Scorer') -> 'Scorer':
        classes = max(self.weights.shape[1], other.weights.shape[1])
        weights = [widened(each.weights, classes) for each in (self, other)]
        return Scorer(Examples.join([self.anchors, other.anchors]), torch.cat(weights))


def weighted_likeness(features: Features, anchors: Features, weights: Tensor) -> Tensor:
    scores = weights.new_empty(len(features), weights.shape[1])
    for part, block in blocks(features, anchors):
        scores[part] = block @ weights
    return scores


def widened(scores: Tensor, classes: int) -> Tensor:
    """With zeros for the classes that have been added since."""
    return F.pad(scores, (0, classes - scores.shape[1]))


def fit_clicks(clicks: Examples, classes: int, prior: Scorer | None = None) -> Scorer:
    """What to add to the scores of the `prior`."""
    targets = F.one_hot(clicks.label, classes).float()
    if prior is not None:
        targets -= widened(prior(clicks.features), classes)
    gram = kernel(clicks.features, clicks.features)
    gram.diagonal().add_(_CLICK_RIDGE)
    return Scorer(clicks, torch.linalg.solve(gram, targets))


def fit_labels(examples: Examples, classes: int, anchors: int) -> Scorer:
    """With at most so many anchors."""
    label, points = examples.label, examples.points
    weight = points / points.new_zeros(MAX_CLASSES).index_add_(0, label, points)[label] ** _BALANCE
    root = (weight / weight.mean()).sqrt()[:, None]
    chosen = examples[_anchor_rows(label, anchors)]
    gram = _LABEL_RIDGE * kernel(chosen.features, chosen.features).double()
    gram.diagonal().add_(1e-4 * _LABEL_RIDGE)

    # All likenesses are near their mean. Sums of products without it keep their small digits.
    mean = (gram.mean(0) / _LABEL_RIDGE).float()
    targets = F.one_hot(label, classes)
    sums, right = gram.new_zeros(len(chosen)), gram.new_zeros(len(chosen), classes)
    for part, block in blocks(examples.features, chosen.features):
        block = block.sub_(mean).mul_(root[part])
        gram += block.T @ block
        sums += block.T @ root[part, 0]
        right += block.T @ (root[part] * targets[part])
    mean, weight = mean.double(), root.double().square()
    gram += sums.outer(mean) + mean.outer(sums) + weight.sum() * mean.outer(mean)
    right += mean.outer((weight * targets).sum(0))
    return Scorer(chosen, torch.linalg.solve(gram, right).float())


def _anchor_rows(label: Tensor, count: int) -> Tensor:
    """A random draw that has every class."""
    labels = label.cpu().numpy()
    lots = np.random.RandomState(0).random_sample(len(labels))
    lots[np.unique(labels, return_index=True)[1]] = 0
    return torch.from_numpy(np.sort(lots.argsort()[:count]))
