import os
from pathlib import Path

import pytest
import torch

import pdnet.compat.openmmlab  # noqa: F401
from pdnet.sources.synthetic import write_rooms

# Triton reads this as it is imported. With no GPU, its interpreter runs the kernels.
if not torch.cuda.is_available():
    os.environ['TRITON_INTERPRET'] = '1'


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


@pytest.fixture(scope='session')
def rooms(tmp_path_factory):
    """Synthetic rooms, six to train and three to validate. Copy the folder before changing it."""
    root = tmp_path_factory.mktemp('rooms')
    write_rooms(root, train=6, val=3, views=3, size=(64, 48), seed=0)
    return root


@pytest.fixture(scope='session')
def trained(rooms, tmp_path_factory):
    """The work dir of a tiny run through both phases, with `tiny.py` and `iter_6.pth`."""
    from tests.support import build_runner, tiny_config

    work_dir = tmp_path_factory.mktemp('trained')
    cfg = tiny_config(rooms, work_dir)
    cfg.dump(work_dir / 'tiny.py')
    build_runner(cfg).train()
    return work_dir


@pytest.fixture(scope='session')
def demo(tmp_path_factory):
    """The work dir of a shortened `pdnet demo`, whose `iter_48.pth` knows the large classes."""
    from pdnet.cli import main

    work_dir = tmp_path_factory.mktemp('demo')
    shorter = ['--cfg-options', 'train_cfg.max_iters=48', 'default_hooks.logger.interval=8']
    assert main(['demo', '--work-dir', str(work_dir), *shorter]) == 0
    return work_dir


@pytest.fixture
def quick(monkeypatch, tmp_path_factory):
    """The quick model on a stand-in encoder, with a cache of its own. Lists the encoded images."""
    from pdnet.inference import lifting
    from tests.quick import colour_encoder

    encoded = []
    monkeypatch.setenv('PDNET_CACHE', str(tmp_path_factory.getbasetemp() / 'quick_cache'))
    monkeypatch.setattr(lifting, 'encode', lambda *a: encoded.append(a[0]) or colour_encoder(*a))
    return encoded
