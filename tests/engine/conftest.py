import shutil

import pytest
import torch


@pytest.fixture(scope='module', autouse=True)
def one_thread():
    """Sums depend on the number of threads, and runs here are compared bit for bit."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def own_rooms(rooms, tmp_path):
    """A copy of the rooms to change, at an awkward path."""
    return shutil.copytree(rooms, tmp_path / 'mes pièces')
