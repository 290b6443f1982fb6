"""Batch normalisation over rows, with the residual sum and the ReLU that follow it."""

from torch import Tensor, nn
from torch.nn import functional as F

from pdnet.sparse.structures import Level

BatchNorm = nn.BatchNorm1d | nn.BatchNorm2d | nn.SyncBatchNorm


def batch_norm_act(
    x: Tensor,
    norm: BatchNorm,
    level: Level | None = None,
    residual: Tensor | None = None,
    relu: bool = True,
) -> Tensor:
    """relu(norm(x) + residual) for (R, C) rows, in x's precision.

    The padding rows of `level` are left out of the statistics and come out as zeros. Fewer than
    two rows have no variance, so they are normalised with the running statistics.
    """
    x = norm(x) if isinstance(norm, nn.SyncBatchNorm) else _batch_norm(x, norm)
    if residual is not None:
        x = x.add_(residual)
    return x.relu_() if relu else x


def _batch_norm(x: Tensor, norm: BatchNorm) -> Tensor:
    training = norm.training and len(x) > 1
    if training:
        norm.num_batches_tracked.add_(1)
    statistics = norm.running_mean, norm.running_var
    return F.batch_norm(x, *statistics, norm.weight, norm.bias, training, norm.momentum, norm.eps)
