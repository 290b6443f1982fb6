import copy
import dataclasses

import pytest
import torch
from torch import nn

from pdnet.errors import InputError
from pdnet.sparse import batch_norm_act, build_pyramid
from tests.sparse.helpers import TOLERANCE, assert_near, random_coords, skip_unless_supported


def make_level(target, rows, padding=0):
    backend, device = target
    level = build_pyramid(random_coords(0), 2).levels[0]
    count = torch.tensor([rows], device=device) if padding else None
    return dataclasses.replace(level, backend=backend, rows=rows + padding, count=count)


def check_against_module(
    target, rows=150, width=40, padding=0, training=True, add=True, relu=True, dtype=torch.float32
):
    norm = nn.BatchNorm1d(width, momentum=0.3).train(training)
    for values in (norm.weight, norm.bias, norm.running_mean):
        nn.init.normal_(values)
    nn.init.uniform_(norm.running_var, 0.5, 2)
    twin = copy.deepcopy(norm).double().train(training and rows > 1)
    x, residual, grad = (torch.randn(3, rows + padding, width) * 2 + 1).to(target[1], dtype)
    true_x, true_residual = (t[:rows].cpu().double().requires_grad_() for t in (x, residual))
    x, residual = x.clone().requires_grad_(), residual.clone().requires_grad_()

    level = make_level(target, rows, padding)
    out = batch_norm_act(x, norm.to(target[1]), level, residual if add else None, relu)
    out.backward(torch.cat([grad, grad], 1)[:, :width])  # a slice, as a skip connection sends
    linear = twin(true_x) + true_residual * add
    # Rounding decides the ReLU at values next to zero, so the gradients share one decision.
    expected = linear * (out[:rows].cpu() > 0) if relu else linear
    expected.backward(grad[:rows].cpu().double())

    assert out.dtype == dtype
    pairs = [(out, linear.relu() if relu else linear), (x.grad, true_x.grad)]
    for ours, theirs in pairs + [(residual.grad, true_residual.grad)] * add:
        assert_near(ours[:rows], theirs, TOLERANCE[dtype])
        assert not ours[rows:].any()
    for ours, theirs in zip(norm.parameters(), twin.parameters(), strict=True):
        assert_near(ours.grad, theirs.grad, TOLERANCE[dtype])
    for ours, theirs in zip(norm.buffers(), twin.buffers(), strict=True):
        assert_near(ours, theirs, TOLERANCE[dtype])


@pytest.mark.parametrize('relu', [True, False])
@pytest.mark.parametrize('add', [True, False])
@pytest.mark.parametrize('training', [True, False])
def test_matches_the_module(training, add, relu, target):
    check_against_module(target, training=training, add=add, relu=relu)


@pytest.mark.parametrize('dtype', [torch.float16, torch.bfloat16], ids=str)
def test_half_precision(dtype, target):
    skip_unless_supported(dtype, target)
    check_against_module(target, width=64, dtype=dtype)


@pytest.mark.parametrize('rows', [0, 1])
def test_too_few_rows_use_the_running_statistics(rows, target):
    check_against_module(target, rows)


@pytest.mark.parametrize('add', [True, False])
@pytest.mark.parametrize('rows', [0, 1, 150])
def test_padding_rows_change_nothing(rows, add, triton_target):
    check_against_module(triton_target, rows, padding=140, add=add)


def test_programs_that_sum_several_blocks(triton_target, monkeypatch):
    monkeypatch.setattr('pdnet.sparse.kernels.norm.SUM_PROGRAMS', 4)
    check_against_module(triton_target, rows=700)


@pytest.mark.gpu
@pytest.mark.parametrize(('width', 'add'), [(32, False), (96, True), (512, False)])
def test_many_rows(width, add):
    check_against_module(('triton', 'cuda'), 4_000_000 // width, width, 77, add=add)


def test_a_large_mean_keeps_the_variance(triton_target):
    x = torch.randn(300, 8, device=triton_target[1]) + 3000
    norm = nn.BatchNorm1d(8, momentum=1).to(x.device)
    batch_norm_act(x, norm, make_level(triton_target, 300))
    assert_near(norm.running_var, x.double().var(0), 1e-4)


def test_nan_is_not_hidden(triton_target):
    """A loss scaler finds overflows by them."""
    x = torch.randn(10, 8, device=triton_target[1])
    x[3, 2] = torch.nan
    out = batch_norm_act(x, nn.BatchNorm1d(8).to(x.device), make_level(triton_target, 10))
    assert out.isnan().all(0).tolist() == [i == 2 for i in range(8)]


@pytest.mark.parametrize(
    'norm',
    [nn.BatchNorm2d(6), nn.BatchNorm2d(6, momentum=None), nn.SyncBatchNorm(6).eval()],
    ids=['2d', 'cumulative', 'sync'],
)
def test_other_norms_on_pixels(norm):
    image, twin = torch.randn(1, 6, 5, 4), copy.deepcopy(norm)
    out = batch_norm_act(image[0].flatten(1).T, norm)
    assert_near(out, twin(image).relu()[0].flatten(1).T, 1e-5)
    assert_near(norm.running_var, twin.running_var, 1e-5)


def test_refuses_what_would_be_wrong():
    with pytest.raises(InputError, match='padding'):
        batch_norm_act(torch.zeros(9, 4), nn.SyncBatchNorm(4), make_level(('triton', 'cpu'), 5, 4))
    with pytest.raises(InputError, match='features'):
        batch_norm_act(torch.zeros(9, 4), nn.BatchNorm1d(4), residual=torch.zeros(8, 4))
