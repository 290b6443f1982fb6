"""From the scores of a scan's supervoxels to probabilities that agree with their surroundings."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from pdnet.labelling.description import Description

SHARPNESS = 10.0
"""A score runs from about 0 to 1. So many times that is a logit."""

_CLUSTER_SAY = 0.2
_STEPS = 6


@dataclass(frozen=True)
class Pins:
    """Points that keep their class."""

    point: Tensor  # (C,) distinct
    label: Tensor  # (C,)


@dataclass(frozen=True)
class Labelling:
    """A scan's result, by supervoxel, with the few points that differ from theirs."""

    probabilities: Tensor  # (S + 1, K); the last row is for unusable points, and is the mean
    group: Tensor  # (N,) each point's row
    pins: Pins
    swayed: Tensor | None = None  # (S + 1,) whether clicks overturn what clouds' labels taught

    def labels(self) -> Tensor:
        """(N,) uint8."""
        labels = self.probabilities.max(1).indices.byte().index_select(0, self.group)
        return labels.index_put_((self.pins.point,), self.pins.label.byte())

    def confidence(self) -> Tensor:
        """(N,) the probability of that label; 0 for an unusable point."""
        best = F.pad(self.probabilities[:-1].amax(1), (0, 1))
        return best.index_select(0, self.group).index_fill_(0, self.pins.point, 1)

    def per_point(self) -> Tensor:
        """(N, K)."""
        values = self.probabilities.index_select(0, self.group)
        sure = F.one_hot(self.pins.label, values.shape[1]).float()
        return values.index_put_((self.pins.point,), sure)


def likelihoods(scores: Tensor, known: Tensor) -> Tensor:
    """(n, K) probabilities, which are 0 for the classes that are not (K,) `known`."""
    # A CPU's `softmax` is slow over so few columns.
    odds = (SHARPNESS * scores).clamp_(-60, 60).exp_().mul_(known)
    return odds.div_(odds @ odds.new_ones(len(known), 1))


def spread(description: Description, scores: Tensor, known: Tensor, pins: Pins) -> Labelling:
    """A supervoxel leans to the class of its cluster, and is then averaged with its neighbours."""
    cluster, group = description.cluster, description.group
    votes = scores.new_zeros(int(cluster.max()) + 1, scores.shape[1])
    votes = F.normalize(votes.index_add_(0, cluster, likelihoods(scores, known)), p=1)
    values = likelihoods(scores + (_CLUSTER_SAY * votes).index_select(0, cluster), known)

    rows, row = group[pins.point].long().unique(return_inverse=True)
    sure = values.new_zeros(len(rows), len(known))
    sure = F.normalize(sure.index_add_(0, row, F.one_hot(pins.label, len(known)).float()), p=1)
    for _ in range(_STEPS):
        values = description.graph.spread(values.index_put_((rows,), sure))
    values.index_put_((rows,), sure)
    return Labelling(torch.cat([values, values.mean(0, keepdim=True)]), group, pins)
