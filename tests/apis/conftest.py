import pytest

from pdnet.apis import Predictor


@pytest.fixture(scope='session')
def checkpoint(demo):
    return demo / 'iter_48.pth'


@pytest.fixture(scope='session')
def predictor(checkpoint):
    return Predictor(checkpoint)


@pytest.fixture(scope='session')
def room(rooms):
    return rooms / 'scenes/synthetic_007'
