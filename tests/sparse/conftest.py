import pytest
import torch

from pdnet.errors import InputError
from pdnet.sparse import select_backend


def _target(backend, device):
    marks = [pytest.mark.gpu] if device == 'cuda' else []
    return pytest.param((backend, device), id=f'{backend}-{device}', marks=marks)


def _usable(backend, device):
    try:
        select_backend(backend, device)
    except InputError as error:
        pytest.skip(str(error))
    torch.manual_seed(0)
    return backend, device


@pytest.fixture(
    params=[_target(b, d) for d in ('cpu', 'cuda') for b in ('torch', 'triton', 'spconv')]
)
def target(request):
    """A backend and the device that it runs on."""
    return _usable(*request.param)


@pytest.fixture(params=[_target('triton', 'cpu'), _target('triton', 'cuda')])
def triton_target(request):
    return _usable(*request.param)
