"""The bank of class prototypes, through which images teach points."""

import torch
import torch.nn.functional as F
from mmdet3d.registry import MODELS
from mmengine.dist import all_reduce
from torch import Tensor, nn

from pdnet.models.losses.segmentation import cross_entropy
from pdnet.scenes import IGNORE

NEVER = -1e4
"""The logit of a class that has no prototype yet."""


def class_sums(features: Tensor, labels: Tensor, num_classes: int) -> Tensor:
    """(K, C) float32 sums of each class's (R, C) rows. Rows labelled `IGNORE` are left out."""
    members = labels == torch.arange(num_classes, device=labels.device)[:, None]
    with torch.autocast(features.device.type, enabled=False):
        return members.float() @ features.float()


def among(labels: Tensor, allowed: Tensor) -> Tensor:
    """The (R,) labels, with `IGNORE` for those whose class is not `allowed` (K,)."""
    return labels.masked_fill(~allowed[labels.clamp(max=len(allowed) - 1)], IGNORE)


@MODELS.register_module()
class PrototypeBank(nn.Module):
    """One unit vector a class, without gradient; zero until the class is first seen.

    Args:
        channels: The width of the features.
        num_classes: K.
        momentum: The weight that a prototype gives its own past.
        temperature: Divides the cosine similarities.
        loss_weight: The weight of the transfer loss.
    """

    prototypes: Tensor  # (K, C)

    def __init__(
        self,
        channels: int,
        num_classes: int,
        momentum: float = 0.99,
        temperature: float = 0.1,
        loss_weight: float = 1.0,
    ) -> None:
        super().__init__()
        self.momentum = momentum
        self.temperature = temperature
        self.loss_weight = loss_weight
        self.register_buffer('prototypes', torch.zeros(num_classes, channels))

    @property
    def filled(self) -> Tensor:
        """(K,) which classes have a prototype."""
        return (self.prototypes != 0).any(1)

    @torch.no_grad()
    def update(self, features: Tensor, labels: Tensor) -> None:
        """Move each class that any rank has toward the direction of its mean (R, C) feature."""
        sums = class_sums(F.normalize(features.float(), dim=1), labels, len(self.prototypes))
        all_reduce(sums)
        moved = F.normalize(self.prototypes.lerp(F.normalize(sums, dim=1), 1 - self.momentum))
        present = (sums != 0).any(1, keepdim=True)
        self.prototypes.copy_(torch.where(present, moved, self.prototypes))

    def forward(self, features: Tensor) -> Tensor:
        """(R, K) float32 logits: the cosine similarity to each prototype, over the temperature."""
        with torch.autocast(features.device.type, enabled=False):
            cosines = F.normalize(features.float(), dim=1) @ self.prototypes.T
        return (cosines / self.temperature).masked_fill(~self.filled, NEVER)

    def loss(self, features: Tensor, labels: Tensor) -> Tensor:
        """The transfer loss: cross entropy over the rows whose class has a prototype."""
        log_probs = self(features).log_softmax(1)
        return self.loss_weight * cross_entropy(log_probs, among(labels, self.filled))
