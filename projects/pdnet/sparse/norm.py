"""Batch normalisation over rows, with the residual sum and the ReLU that follow it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pdnet.errors import InputError
from pdnet.sparse.structures import Level

_DENSE_BACKEND = ContextVar('dense_backend', default='torch')


@contextmanager
def dense_norms_on(backend: str) -> Iterator[None]:
    """Within this, rows that have no level, such as pixels, are normalised on `backend`."""
    token = _DENSE_BACKEND.set(backend)
    try:
        yield
    finally:
        _DENSE_BACKEND.reset(token)


def batch_norm_act(
    x: Tensor,
    norm: nn.BatchNorm1d | nn.BatchNorm2d | nn.SyncBatchNorm,
    level: Level | None = None,
    residual: Tensor | None = None,
    relu: bool = True,
) -> Tensor:
    """relu(norm(x) + residual) for (R, C) rows, in x's precision.

    It is fused on a level of the triton backend, and with no level within `dense_norms_on` that
    backend. Padding rows are left out of the statistics and come out as zeros. Fewer than two
    rows have no variance, so they are normalised with the running statistics.
    """
    rows = len(x) if level is None else level.rows
    for features in (x,) if residual is None else (x, residual):
        if features.shape != (rows, norm.num_features):
            raise InputError(
                f'{norm} needs ({rows}, {norm.num_features}) features, not {tuple(features.shape)}.'
            )
    backend = _DENSE_BACKEND.get() if level is None else level.backend
    count = None if level is None else level.count
    if _is_ordinary(norm) and backend == 'triton' and x.dtype != torch.float64:
        from pdnet.sparse.kernels import norm as kernels

        return kernels.batch_norm_act(x, norm, count, residual, relu)
    if count is not None:
        raise InputError(
            f'{norm} cannot leave out padding rows. Build the pyramid with no capacity.'
        )

    x = _batch_norm(x, norm)
    if residual is not None:
        x = x.add_(residual)
    return x.relu_() if relu else x


def _is_ordinary(norm: Any) -> bool:
    """Whether the module only holds a weight, a bias and moving averages, for us to use."""
    has_averages = norm.track_running_stats and norm.momentum is not None
    return norm.affine and has_averages and not isinstance(norm, nn.SyncBatchNorm)


def _batch_norm(x: Tensor, norm: Any) -> Tensor:
    if not _is_ordinary(norm):
        return norm(x[:, :, None, None]).flatten(1) if isinstance(norm, nn.BatchNorm2d) else norm(x)
    training = norm.training and len(x) > 1
    if training:
        norm.num_batches_tracked.add_(1)
    statistics = norm.running_mean, norm.running_var
    return F.batch_norm(x, *statistics, norm.weight, norm.bias, training, norm.momentum, norm.eps)
