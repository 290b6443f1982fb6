import shutil

import pytest

from pdnet.sources.synthetic import write_rooms


@pytest.fixture(autouse=True)
def cache_dir(tmp_path, monkeypatch):
    monkeypatch.setenv('PDNET_CACHE', str(tmp_path / 'cache'))
    return tmp_path / 'cache'


@pytest.fixture(scope='session')
def clean_root(tmp_path_factory):
    root = tmp_path_factory.mktemp('clean')
    write_rooms(root, train=1, val=1, views=6, size=(128, 96), points=8000)
    return root


@pytest.fixture
def root(clean_root, tmp_path):
    """A copy of `clean_root` to alter."""
    return shutil.copytree(clean_root, tmp_path / 'mes données')


@pytest.fixture
def room(root):
    return root / 'scenes' / 'synthetic_000'
