"""Batch normalisation, residual sum and ReLU, in the fewest passes over memory.

In training, each direction is three launches: partial sums, their total, and one pass that
applies it. That pass runs backwards through the rows, to start with those still in the cache.
"""

# Triton gives a kernel's annotations a meaning of its own.
# mypy: allow-untyped-defs

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

BLOCK_ELEMENTS = 4096
SUM_PROGRAMS = 528  # four for each of an H100's multiprocessors


def batch_norm_act(
    x: Tensor, norm: nn.Module, count: Tensor | None, residual: Tensor | None, relu: bool
) -> Tensor:
    """The twin of `pdnet.sparse.batch_norm_act`. Rows from `count` on are padding."""
    with torch.cuda.device_of(x):
        return _BatchNormAct.apply(x, norm.weight, norm.bias, residual, norm, count, relu)


def _layout(rows: int, width: int) -> tuple[dict[str, int], tuple[int], tuple[int, int]]:
    """The block shape, the grid that has a program for each block, and the grid that sums."""
    columns = 32 if width % 64 else 64
    block_rows = BLOCK_ELEMENTS // columns
    across, down = -(-width // columns), -(-rows // block_rows)
    sum_grid = across, max(1, min(down, SUM_PROGRAMS // across))
    return dict(ROWS=block_rows, COLUMNS=columns), (across * down,), sum_grid


class _BatchNormAct(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor,
        residual: Tensor | None,
        norm: Any,
        count: Tensor | None,
        relu: bool,
    ) -> Tensor:
        x, residual = x.contiguous(), None if residual is None else residual.contiguous()
        rows, width = x.shape
        block, grid, sum_grid = _layout(rows, width)
        mean, var = norm.running_mean, norm.running_var
        training = norm.training and rows > 1
        if training:
            sums = x.new_empty(sum_grid[1], 2, width, dtype=torch.float32)
            mean, var = sums.new_empty(width), sums.new_empty(width)
            _sum_moments[sum_grid](x, sums, count, rows, width, **block)
            _finish_moments[(-(-width // 8),)](
                x, sums, mean, var, norm.running_mean, norm.running_var, norm.num_batches_tracked,
                count, rows, width, len(sums), float(norm.momentum),
            )  # fmt: skip
        out = torch.empty_like(x)
        _normalise[grid](
            x, residual, out, mean, var, weight, bias, count, rows, width, norm.eps, int(relu),
            **block,
        )  # fmt: skip
        # With no residual, x tells where the ReLU was open, which saves reading the output.
        gate = out if relu and residual is not None else None
        ctx.save_for_backward(x, gate, mean, var, weight, bias, count)
        ctx.settings = norm.eps, relu, training
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, gate, mean, var, weight, bias, count = ctx.saved_tensors
        eps, relu, training = ctx.settings
        rows, width = x.shape
        block, grid, sum_grid = _layout(rows, width)
        grad = grad if grad.stride(1) == 1 else grad.contiguous()  # a cat's slice needs no copy
        gated = torch.empty_like(x) if gate is not None or ctx.needs_input_grad[3] else None
        sums = x.new_empty(sum_grid[1], 2, width, dtype=torch.float32)
        grad_weight, grad_bias = sums.new_empty(width), sums.new_empty(width)
        shared = x, mean, var, weight, bias, count, rows, width, eps

        half = block | dict(ROWS=block['ROWS'] // 2)  # few enough registers for all to run at once
        _sum_gradients[sum_grid](
            grad, grad.stride(0), gate, gated, sums, *shared, int(relu), **half
        )
        _finish_gradients[(-(-width // 8),)](sums, grad_weight, grad_bias, width, len(sums))
        if gated is not None:
            grad, relu = gated, False
        grad_x = torch.empty_like(x)
        _input_gradient[grid](
            grad, grad.stride(0), grad_x, grad_weight, grad_bias, *shared, int(relu),
            int(training), **block,
        )  # fmt: skip
        grad_residual = gated if ctx.needs_input_grad[3] else None
        return grad_x, grad_weight, grad_bias, grad_residual, None, None, None


@triton.jit
def _real_rows(count, rows):
    if count is not None:
        rows = tl.load(count).to(tl.int32)
    return rows


@triton.jit
def _load(pointer, mask):
    return tl.load(pointer, mask, 0.0).to(tl.float32)


@triton.jit
def _channels(mean, var, weight, bias, column, width, eps):
    """The mean, inverse deviation, weight and bias of some columns."""
    inside = column < width
    inverse = 1 / tl.sqrt(tl.load(var + column, inside, 1.0).to(tl.float32) + eps)
    weight, bias = _load(weight + column, inside), _load(bias + column, inside)
    return _load(mean + column, inside), inverse, weight, bias


@triton.jit
def _block_from_the_end(width, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    block, across = tl.num_programs(0) - 1 - tl.program_id(0), tl.cdiv(width, COLUMNS)
    row = (block // across).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    return row, block % across * COLUMNS + tl.arange(0, COLUMNS)[None, :]


@triton.jit
def _store_sums(sums, first, second, column, width):
    sums += tl.program_id(1) * 2 * width + column
    tl.store(sums, tl.sum(first, 0)[None, :], column < width)
    tl.store(sums + width, tl.sum(second, 0)[None, :], column < width)


@triton.jit
def _total_sums(sums, width, parts):
    """This program's eight columns, and their two totals."""
    column = tl.program_id(0) * 8 + tl.arange(0, 8)
    first, second = tl.zeros((256, 8), tl.float32), tl.zeros((256, 8), tl.float32)
    for start in range(0, parts, 256):
        part = start + tl.arange(0, 256)[:, None]
        inside = (part < parts) & (column < width)[None, :]
        first += _load(sums + part * 2 * width + column[None, :], inside)
        second += _load(sums + (part * 2 + 1) * width + column[None, :], inside)
    return column, tl.sum(first, 0), tl.sum(second, 0)


@triton.jit(do_not_specialize=['count', 'rows'])
def _sum_moments(x, sums, count, rows, width, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    """Moments about the first row, so that a large mean does not cancel the variance."""
    real = _real_rows(count, rows)
    column = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    pivot = _load(x + column, column < width)
    first, second = tl.zeros((ROWS, COLUMNS), tl.float32), tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(tl.program_id(1) * ROWS, real, tl.num_programs(1) * ROWS):
        row = (start + tl.arange(0, ROWS)[:, None]).to(tl.int64)
        inside = (row < real) & (column < width)
        value = tl.where(inside, _load(x + row * width + column, inside) - pivot, 0.0)
        first += value
        second += value * value
    _store_sums(sums, first, second, column, width)


@triton.jit(do_not_specialize=['count', 'rows', 'parts'])
def _finish_moments(
    x, sums, mean, var, running_mean, running_var, batches, count, rows, width, parts, momentum
):
    column, first, second = _total_sums(sums, width, parts)
    inside, real = column < width, _real_rows(count, rows).to(tl.float32)
    new_mean, new_var = _load(running_mean + column, inside), _load(running_var + column, inside)
    if real > 1:
        old_mean, old_var, shift = new_mean, new_var, first / real
        new_mean = _load(x + column, inside) + shift
        new_var = tl.maximum(second / real - shift * shift, 0.0, tl.PropagateNan.ALL)
        unbiased = new_var * real / (real - 1)
        tl.debug_barrier()  # several threads hold each column: all must read before one writes
        tl.store(running_mean + column, old_mean + momentum * (new_mean - old_mean), inside)
        tl.store(running_var + column, old_var + momentum * (unbiased - old_var), inside)
        if tl.program_id(0) == 0:
            tl.store(batches, tl.load(batches) + 1)
    tl.store(mean + column, new_mean, inside)
    tl.store(var + column, new_var, inside)


@triton.jit(do_not_specialize=['count', 'rows', 'relu'])
def _normalise(
    x, residual, out, mean, var, weight, bias, count, rows, width, eps, relu,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    row, column = _block_from_the_end(width, ROWS, COLUMNS)
    at, inside = row * width + column, (row < rows) & (column < width)
    value = _load(x + at, inside)
    mean, inverse, weight, bias = _channels(mean, var, weight, bias, column, width, eps)
    value = (value - mean) * inverse * weight + bias
    if residual is not None:
        value += _load(residual + at, inside)
    closed = (row >= _real_rows(count, rows)) | (relu != 0) & (value < 0)
    tl.store(out + at, tl.where(closed, 0.0, value), inside)


@triton.jit(do_not_specialize=['count', 'rows', 'relu'])
def _sum_gradients(
    grad, grad_stride, gate, gated, sums, x, mean, var, weight, bias, count, rows, width, eps, relu,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """Partial gradients of the bias and weight. `gated` gets the gradient behind the ReLU."""
    real = _real_rows(count, rows)
    column = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    mean, inverse, weight, bias = _channels(mean, var, weight, bias, column, width, eps)
    first, second = tl.zeros((ROWS, COLUMNS), tl.float32), tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(tl.program_id(1) * ROWS, rows, tl.num_programs(1) * ROWS):
        row = (start + tl.arange(0, ROWS)[:, None]).to(tl.int64)
        at, inside = row * width + column, (row < real) & (column < width)
        change = _load(grad + row * grad_stride + column, inside)
        value = (_load(x + at, inside) - mean) * inverse
        output = value * weight + bias if gate is None else _load(gate + at, inside)
        change = tl.where((relu != 0) & (output <= 0), 0.0, change)
        if gated is not None:
            tl.store(gated + at, change, (row < rows) & (column < width))
        first += change
        second += change * value
    _store_sums(sums, first, second, column, width)


@triton.jit(do_not_specialize=['parts'])
def _finish_gradients(sums, grad_weight, grad_bias, width, parts):
    column, first, second = _total_sums(sums, width, parts)
    tl.store(grad_bias + column, first, column < width)
    tl.store(grad_weight + column, second, column < width)


@triton.jit(do_not_specialize=['count', 'rows', 'relu', 'training'])
def _input_gradient(
    grad, grad_stride, grad_x, grad_weight, grad_bias,
    x, mean, var, weight, bias, count, rows, width, eps, relu, training,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    row, column = _block_from_the_end(width, ROWS, COLUMNS)
    at, inside = row * width + column, (row < rows) & (column < width)
    change, value = _load(grad + row * grad_stride + column, inside), _load(x + at, inside)
    mean, inverse, weight, bias = _channels(mean, var, weight, bias, column, width, eps)
    value = (value - mean) * inverse
    change = tl.where((relu != 0) & (value * weight + bias <= 0), 0.0, change)

    real = _real_rows(count, rows)
    share = tl.where((training != 0) & (real > 1), 1 / tl.maximum(real, 1).to(tl.float32), 0.0)
    change -= share * _load(grad_bias + column, column < width)
    change -= share * _load(grad_weight + column, column < width) * value
    tl.store(grad_x + at, tl.where(row < real, change * (inverse * weight), 0.0), inside)
