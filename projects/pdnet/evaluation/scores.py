"""Confusion matrices, and the scores that follow from them."""

from dataclasses import dataclass

from torch import Tensor

from pdnet.scenes import IGNORE


@dataclass(frozen=True)
class Scores:
    """In percent. A class that is neither present nor predicted is NaN, and left out of means."""

    iou: Tensor  # (K,)
    accuracy: Tensor  # (K,) NaN for a class that is not present
    overall: float

    def summary(self) -> dict[str, float]:
        return dict(
            mIoU=self.iou.nanmean().item(), mAcc=self.accuracy.nanmean().item(), OA=self.overall
        )


def confusion_matrix(truth: Tensor, predicted: Tensor, num_classes: int) -> Tensor:
    """(K, K) counts on the CPU, truth by row. Elements whose truth is `IGNORE` are left out."""
    truth = truth.to(predicted.device).flatten().long()
    cells = truth.masked_fill(truth == IGNORE, num_classes) * num_classes + predicted.flatten()
    counts = cells.bincount(minlength=(num_classes + 1) * num_classes)
    return counts.view(-1, num_classes)[:num_classes].cpu()


def score(confusion: Tensor, absent_scores_zero: bool = False) -> Scores:
    """The scores of a confusion matrix. SemanticKITTI gives an absent class an IoU of 0."""
    counts = confusion.double()
    right, present, predicted = 100 * counts.diagonal(), counts.sum(1), counts.sum(0)
    union = present + predicted - counts.diagonal()
    union = union.clamp(min=1) if absent_scores_zero else union
    return Scores(right / union, right / present, (right.sum() / present.sum()).item())
