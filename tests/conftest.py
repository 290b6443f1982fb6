import os
from pathlib import Path

import pytest
import torch

import pdnet.compat  # noqa: F401


def pytest_runtest_setup(item):
    if item.get_closest_marker('gpu') and not torch.cuda.is_available():
        pytest.skip('needs a CUDA device')


@pytest.fixture(scope='session')
def shared_data():
    """The folder of real sample data, which is not part of the project."""
    default = Path(__file__).parents[2] / 'shared' / 'data'
    folder = Path(os.environ.get('PDNET_TEST_DATA', default))
    if not folder.is_dir():
        pytest.skip('needs real sample data; set PDNET_TEST_DATA')
    return folder
