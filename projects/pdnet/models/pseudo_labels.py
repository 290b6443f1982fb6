"""Pseudo-label optimisation, Eq. 5 and 6. Probabilities are (M, K) and (V h w, K)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from pdnet.geometry.pairs import Pairs, gather_rows
from pdnet.models.inputs import PerModality
from pdnet.models.layers import to_map, to_rows
from pdnet.scenes import IGNORE


def confident_labels(probs: Tensor, threshold: float) -> Tensor:
    """The most probable class where it is above `threshold`, else `IGNORE`."""
    confidence, label = probs.max(1)
    return label.masked_fill_(confidence <= threshold, IGNORE)


def optimise_voxel_labels(
    probs: PerModality, pairs: Pairs, threshold: float, keep_unpaired: bool = True
) -> Tensor:
    """Eq. 5: keep a voxel's label if the mean of its pixels agrees, or if it is confident.

    The paper covers paired voxels only. `keep_unpaired` keeps the others on confidence alone.
    """
    votes = pairs.mean_per_voxel(gather_rows(probs.pixels, pairs.pixel))
    labels = _agreed_or_confident(probs.voxels, votes, threshold)
    return labels if keep_unpaired else labels.masked_fill_(votes.sum(1) == 0, IGNORE)


def optimise_pixel_labels(
    probs: PerModality, pairs: Pairs, threshold: float, window: int = 5
) -> Tensor:
    """Eq. 6: keep a pixel's label if the projected voxels agree, or if it is confident.

    A pixel that no voxel lands on takes the average over those that one does in its odd `window`.
    """
    projected = pairs.mean_per_pixel(gather_rows(probs.voxels, pairs.voxel))
    # Dividing by the number of projected pixels would not change which class is largest.
    pooled = F.avg_pool2d(to_map(projected, pairs.grid), window, stride=1, padding=window // 2)
    votes = torch.where(projected.sum(1, keepdim=True) > 0, projected, to_rows(pooled))
    return _agreed_or_confident(probs.pixels, votes, threshold)


def _agreed_or_confident(probs: Tensor, votes: Tensor, threshold: float) -> Tensor:
    """Rows of `votes` that are all zero cast no vote."""
    label = probs.argmax(1)
    strength, vote = votes.max(1)
    return torch.where((strength > 0) & (vote == label), label, confident_labels(probs, threshold))
