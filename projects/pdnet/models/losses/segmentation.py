"""Losses against labels. Without a label they are zero and have a gradient. None syncs."""

import torch
from mmdet3d.registry import MODELS
from torch import Tensor, nn

from pdnet.scenes import IGNORE


def cross_entropy(log_probs: Tensor, labels: Tensor, balance: float = 0.0) -> Tensor:
    """The mean over labelled rows, for (R, K) log probabilities and (R,) labels.

    A row weighs its class's share of the labels, plus 1%, to the power of minus `balance`.
    """
    valid = labels != IGNORE
    labels, weight = labels * valid, valid.float()
    if balance:
        classes = torch.arange(log_probs.shape[1], device=labels.device)
        counts = ((labels == classes[:, None]) & valid).sum(1)
        weight = weight * ((counts / counts.sum().clamp(min=1) + 0.01) ** -balance)[labels]
    picked = log_probs.gather(1, labels[:, None])[:, 0]
    return -(picked * weight).sum() / weight.sum().clamp(min=1e-6)


def lovasz_softmax(probs: Tensor, labels: Tensor) -> Tensor:
    """The Lovasz extension of one minus IoU (Berman et al., 2018), over the classes present."""
    truth = labels == torch.arange(probs.shape[1], device=labels.device)[:, None]  # (K, R)
    # Ignored rows have no error, so they sort last and add nothing.
    errors = (truth.float() - probs.T).abs() * (labels != IGNORE)
    with torch.no_grad():
        # 16-bit keys halve the sort's passes, and rounding only reorders nearly equal errors.
        order = (errors * -32767).short().sort(dim=1, stable=True).indices
        total = truth.sum(1, keepdim=True)
        hits = truth.gather(1, order).cumsum(1, dtype=torch.int32)
        seen = torch.arange(1, len(labels) + 1, device=labels.device)
        jaccard = 1 - (total - hits) / (total + seen - hits)
        steps = jaccard.diff(dim=1, prepend=jaccard.new_zeros(len(jaccard), 1)) * (total > 0)
        weights = torch.empty_like(steps).scatter_(1, order, steps)
    return (errors * weights).sum() / (total > 0).sum().clamp(min=1)


@MODELS.register_module()
class SegmentationLoss(nn.Module):
    """Cross entropy with class `balance`, plus `lovasz_weight` times the Lovasz-softmax loss."""

    def __init__(self, lovasz_weight: float = 0.0, balance: float = 0.0) -> None:
        super().__init__()
        self.lovasz_weight = lovasz_weight
        self.balance = balance

    def forward(self, log_probs: Tensor, labels: Tensor) -> Tensor:
        loss = cross_entropy(log_probs, labels, self.balance)
        if self.lovasz_weight:
            loss = loss + self.lovasz_weight * lovasz_softmax(log_probs.exp(), labels)
        return loss
