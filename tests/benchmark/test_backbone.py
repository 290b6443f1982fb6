import pytest
import torch

from pdnet.benchmark import backbone, timing
from tests.sparse.helpers import random_coords


def test_measure_keeps_first_and_warm_up_calls_apart(monkeypatch):
    clock, durations = [0], iter([50, 40, 1, 9, 2, 3, 4])
    monkeypatch.setattr(timing.time, 'perf_counter', lambda: sum(clock))
    found = timing.measure(lambda: clock.append(next(durations)), torch.device('cpu'), 5, warmup=1)
    assert found == timing.Timing(3000, 2000, 50, None)


def test_a_peer_that_disagrees_is_an_error(monkeypatch):
    pytest.importorskip('spconv')

    def time_backbone(coords, setting, repeats):
        slow = setting.backend == 'spconv'
        return backbone.Timing(6 if slow else 2, 0, 0, None), torch.ones(3) + slow * error

    monkeypatch.setattr(backbone, 'time_backbone', time_backbone)
    error = 0.01
    assert backbone.compare_backbones(random_coords(9)).speedup == 3
    error = 0.5
    with pytest.raises(RuntimeError, match='away from spconv'):
        backbone.compare_backbones(random_coords(9))
