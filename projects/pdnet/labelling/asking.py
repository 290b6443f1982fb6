"""Which supervoxels are most worth a click.

Each one chosen is like the most that is in doubt, and that no earlier one is like.
"""

import numpy as np
import torch
from torch import Tensor

from pdnet.labelling.kernel import Features, kernel

MOST_ASKED = 3000
"""So many candidates are weighed, which are drawn by their doubt."""

_FOCUS = 3.0  # the power of the likeness: how alike two must be for one to speak for the other
_DOUBT = 2.0  # the power of the doubt
_BALANCE = 0.5  # that of the rarity of the class which a candidate seems to have


def most_telling(
    pool: Features, probabilities: Tensor | None, settled: Features | None, count: int
) -> list[int]:
    """At most `count` rows of the pool, the best first.

    Args:
        pool: A sample of all scenes.
        probabilities: Its (n, K) present ones, if anything has been learnt.
        settled: What has been clicked, or asked for in vain.
        count: How many to choose.
    """
    worth = pool.shape.new_ones(len(pool)) if probabilities is None else _doubt(probabilities)
    lots = 1 - np.random.RandomState(len(settled or ())).random_sample(len(pool))
    priority, order = (worth / worth.new_tensor(lots)).sort(descending=True)
    rows = order[:MOST_ASKED]
    # Priority sampling (Duffield et al., 2007): those drawn stand for those that were not.
    worth = worth[rows].clamp(min=priority[MOST_ASKED] if len(pool) > MOST_ASKED else 0)
    likeness = kernel(pool[rows], pool[rows]).pow_(_FOCUS)
    covered = torch.zeros_like(worth)
    if settled:
        covered = kernel(pool[rows], settled).amax(1).pow_(_FOCUS)

    chosen, open_ = list[int](), covered < 0.999 * likeness.diagonal()
    bounds = ((likeness - covered).clamp_(min=0) @ worth).masked_fill_(~open_, -1)
    while len(chosen) < count and bounds.max() >= 0:
        best = int(bounds.argmax())  # gains only fall, so few need to be brought up to date
        bounds[best] = (likeness[best] - covered).clamp_(min=0) @ worth
        if int(bounds.argmax()) == best:
            chosen.append(int(rows[best]))
            covered, bounds[best] = covered.maximum(likeness[best]), -1
    return chosen


def _doubt(probabilities: Tensor) -> Tensor:
    if probabilities.shape[1] < 2:
        return probabilities.new_ones(len(probabilities))
    first, second = probabilities.topk(2).values.unbind(1)
    rarity = probabilities @ (probabilities.mean(0) + 1e-3) ** -_BALANCE
    return (1.001 - first + second) ** _DOUBT * rarity
