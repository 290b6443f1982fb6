import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from pdnet.errors import InputError
from pdnet.sparse import SubmanifoldConv, build_pyramid, select_backend
from tests.sparse.helpers import TOLERANCE, assert_near, random_coords

SMALLEST_SHARED_MEMORY = 99 * 1024  # that of sm_86 and sm_89


@pytest.mark.parametrize('capability', [80, 90])
def test_kernels_compile_once_for_all_row_counts(capability):
    try:
        select_backend('triton', 'cuda' if torch.cuda.is_available() else 'cpu')
    except InputError as error:
        pytest.skip(str(error))
    result = subprocess.run(
        [sys.executable, '-m', 'tests.sparse.compile_kernels', str(capability)],
        env=os.environ | {'TRITON_INTERPRET': '0'},
        cwd=Path(__file__).parents[2],
        stdout=subprocess.PIPE,
        check=True,
    )
    report = json.loads(result.stdout)
    assert len(set(report['counts'])) == 1
    assert max(kernel['shared'] for kernel in report['kernels']) <= SMALLEST_SHARED_MEMORY
    on_tensor_cores = {kernel['name'] for kernel in report['kernels'] if kernel['tensor_cores']}
    assert on_tensor_cores >= {'_multiply', '_weight_gradient'}


def check_against_torch(device, coords, widths, dtype):
    layer = SubmanifoldConv(*widths).to(device)
    x, grad = (torch.randn(len(coords), width, device=device) for width in widths)
    results = []
    for backend, precision in (('triton', dtype), ('torch', torch.float32)):
        level = build_pyramid(coords.to(device), 2, 3, backend).levels[0]
        features = x.to(precision).requires_grad_()
        out = layer(features, level)
        results.append(
            [out, *torch.autograd.grad(out, (features, layer.weight), grad.to(precision))]
        )
    for ours, expected in zip(*results, strict=True):
        assert_near(ours, expected, TOLERANCE[dtype])


def test_weight_gradient_in_several_splits(triton_target, monkeypatch):
    monkeypatch.setattr('pdnet.sparse.kernels.conv.TILES_PER_SPLIT', 1)
    check_against_torch(triton_target[1], random_coords(270, (19, 19, 9)), (4, 4), torch.float32)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ('widths', 'dtype'),
    [
        ((96, 96), torch.bfloat16),
        ((128, 96), torch.bfloat16),
        ((192, 128), torch.float16),
        ((32, 64), torch.bfloat16),
        ((256, 256), torch.bfloat16),
        ((96, 128), torch.float32),
    ],
    ids=str,
)
def test_many_rows(widths, dtype):
    check_against_torch('cuda', random_coords(150_001, (99, 99, 25)), widths, dtype)
