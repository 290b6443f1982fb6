"""Losses on their way to the log."""

import math
from typing import Any

import torch
from mmdet3d.registry import HOOKS
from mmengine.hooks import LoggerHook, RuntimeInfoHook
from mmengine.runner import Runner
from torch import Tensor

from pdnet.errors import InputError


@HOOKS.register_module()
class DeferredInfoHook(RuntimeInfoHook):
    """mmengine's `RuntimeInfoHook`, without its wait for the GPU in every step.

    Values stay on the GPU until they are logged, or until a validation or checkpoint. A loss that
    is not finite stops the run there, so it never reaches a checkpoint.
    """

    def before_train(self, runner: Runner) -> None:
        super().before_train(runner)
        self._pending: list[tuple[int, list[str], list[str], Tensor]] = []
        self._intervals = [hook.interval for hook in runner.hooks if isinstance(hook, LoggerHook)]

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: dict[str, Any], outputs: dict[str, Tensor]
    ) -> None:
        values = torch.stack([value.detach().float() for value in outputs.values()])
        scenes = [sample.scene.id for sample in data_batch['data_samples']]
        self._pending.append((runner.iter + 1, scenes, list(outputs), values))
        logged = any(self.every_n_train_iters(runner, n) for n in self._intervals or [100])
        if logged or not values.is_cuda or self.end_of_epoch(runner.train_dataloader, batch_idx):
            self._flush(runner)

    def before_val(self, runner: Runner) -> None:
        super().before_val(runner)
        self._flush(runner)

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        self._flush(runner)

    def _flush(self, runner: Runner) -> None:
        pending, self._pending = getattr(self, '_pending', []), []
        for step, scenes, names, values in pending:
            for name, value in zip(names, values.tolist(), strict=True):
                if not math.isfinite(value):
                    raise InputError(
                        f'{name} is {value} at step {step}, on the scenes {", ".join(scenes)}. '
                        'Run `pdnet check` on them, or lower optim_wrapper.optimizer.lr.'
                    )
                runner.message_hub.update_scalar(f'train/{name}', value)
