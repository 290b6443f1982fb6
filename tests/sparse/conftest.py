import pytest
import torch


@pytest.fixture(params=[('torch', 'cpu')], ids='-'.join)
def target(request):
    """A backend and the device that it runs on."""
    torch.manual_seed(0)
    return request.param
