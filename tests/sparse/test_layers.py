import pytest
import torch
from torch.nn import functional as F

from pdnet.errors import InputError
from pdnet.sparse import StridedConv, SubmanifoldConv, TransposedConv, build_pyramid
from tests.sparse.helpers import (
    TOLERANCE,
    assert_near,
    dense_kernel,
    from_dense,
    level_coords,
    random_coords,
    skip_unless_supported,
    to_dense,
)

KINDS = ['1x1x1', '3x3x3', '5x5x5', 'coarse', 'down', 'up']


def make_case(kind, levels, widths):
    """A layer, its level arguments, its input and output level, and its dense twin."""
    if kind == 'down':
        return StridedConv(*widths), levels[:1], 0, 1, lambda x, w: F.conv3d(x, w, stride=2)
    if kind == 'up':

        def dense(x, w):
            return F.conv_transpose3d(x, w.transpose(0, 1), stride=2)

        return TransposedConv(*widths), levels[1::-1], 1, 0, dense
    size, i = (3, 1) if kind == 'coarse' else (int(kind[0]), 0)
    layer = SubmanifoldConv(*widths, size)
    return layer, levels[i : i + 1], i, i, lambda x, w: F.conv3d(x, w, padding=size // 2)


def check_against_dense(
    kind, target, coords, widths, dtype=torch.float32, capacity=None, input_grad=True
):
    backend, device = target
    pyramid = build_pyramid(coords.to(device), 3, backend=backend, capacity=capacity)
    layer, levels, source, sink, dense = make_case(kind, pyramid.levels, widths)
    places = level_coords(pyramid, coords)
    real_in, real_out = len(places[source]), len(places[sink])
    x = torch.randn(pyramid.levels[source].rows, widths[0], device=device)
    grad = torch.randn(pyramid.levels[sink].rows, widths[1], device=device)

    low = None if dtype == torch.float32 else dtype  # torch 2.1 refuses float32 even when disabled
    with torch.autocast(device, low, enabled=low is not None):
        out = layer.to(device)(x.requires_grad_(input_grad), *levels)
    out.backward(grad.to(dtype))

    true_x = x[:real_in].detach().cpu().double().requires_grad_()
    weight = layer.weight.detach().cpu().double().requires_grad_()
    grid = dense(to_dense(true_x, places[source], 12 >> source), dense_kernel(weight))
    expected = from_dense(grid, places[sink])
    expected.backward(grad[:real_out].cpu().double())

    assert out.dtype == dtype
    assert out.shape == grad.shape
    assert out.isfinite().all()
    assert_near(out[:real_out], expected, TOLERANCE[dtype])
    assert_near(layer.weight.grad, weight.grad, TOLERANCE[dtype])
    if input_grad:
        assert x.grad.isfinite().all()
        assert_near(x.grad[:real_in], true_x.grad, TOLERANCE[dtype])


@pytest.mark.parametrize('kind', KINDS)
def test_matches_dense_convolution(kind, target):
    check_against_dense(kind, target, random_coords(200), (5, 7))


@pytest.mark.parametrize('dtype', [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize('kind', ['3x3x3', '5x5x5', 'down', 'up'])
def test_follows_autocast(kind, dtype, target):
    skip_unless_supported(dtype, target)
    widths = (3, 8) if kind == '5x5x5' else (32, 16)
    check_against_dense(kind, target, random_coords(100), widths, dtype)


@pytest.mark.parametrize('widths', [(96, 96), (40, 136), (192, 128)], ids=str)
def test_wide_layers(widths, target):
    skip_unless_supported(torch.float16, target)
    check_against_dense('3x3x3', target, random_coords(12, (3, 2, 2)), widths, torch.float16)


@pytest.mark.parametrize('kind', KINDS[1:])
def test_padding_rows_change_nothing(kind, triton_target):
    coords = random_coords(60, (5, 5, 3))
    check_against_dense(kind, triton_target, coords, (5, 7), capacity=lambda name, size: size + 131)


def test_stem_needs_no_input_gradient(target):
    check_against_dense('5x5x5', target, random_coords(100), (3, 4), input_grad=False)


@pytest.mark.parametrize('count', [0, 1])
@pytest.mark.parametrize('kind', KINDS)
def test_hardly_any_voxels(kind, count, target):
    check_against_dense(kind, target, random_coords(count), (2, 3))


@pytest.mark.parametrize('input_grad', [True, False])
def test_rows_in_several_chunks(input_grad, monkeypatch):
    monkeypatch.setattr('pdnet.sparse.backends.torch_backend.CPU_CHUNK_ROWS', 64)
    check_against_dense(
        '3x3x3', ('torch', 'cpu'), random_coords(333), (4, 6), input_grad=input_grad
    )


def test_refuses_features_of_another_level():
    levels = build_pyramid(random_coords(100), 2, stem_kernel=3).levels
    with pytest.raises(InputError, match='features here'):
        SubmanifoldConv(3, 4)(torch.zeros(100, 3), levels[1])
    with pytest.raises(InputError, match='no table'):
        SubmanifoldConv(3, 4, 5)(torch.zeros(100, 3), levels[0])
