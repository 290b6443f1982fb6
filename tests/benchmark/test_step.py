from unittest import mock

import torch
from mmengine.runner.log_processor import LogProcessor

from pdnet.benchmark.step import StepTimer
from tests.engine.helpers import NO_VAL
from tests.support import build_runner, tiny_config


def test_the_peak_memory_survives_the_logger_and_leaves_out_the_first_step(
    rooms, tmp_path, monkeypatch
):
    """On a GPU each line of the log resets torch's record of the peak, the last step's too."""
    record, steps = [0], iter([9e6, 2e6, 5e6, 3e6])

    def reset():
        record[:] = [0]

    class OnGpu(StepTimer):
        def before_train(self, runner):
            super().before_train(runner)
            self.on_gpu = True

        def before_train_iter(self, runner, **unused):
            record.append(next(steps))

    def log(*args, line=LogProcessor.get_log_after_iter):
        reset()
        return line(*args)

    options = NO_VAL | {'train_cfg.max_iters': 4, 'default_hooks.checkpoint': None}
    runner, timer = build_runner(tiny_config(rooms, tmp_path, options)), OnGpu()
    runner.register_hook(timer)
    monkeypatch.setattr(LogProcessor, 'get_log_after_iter', log)
    monkeypatch.setattr('pdnet.benchmark.step.torch', fake := mock.Mock(wraps=torch))
    fake.cuda = mock.Mock(max_memory_allocated=lambda: max(record), reset_peak_memory_stats=reset)
    fake.cuda.Event().elapsed_time.return_value = 1.0
    runner.train()
    assert timer.timing(3).peak_mb == 5
