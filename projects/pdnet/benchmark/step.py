"""PD-Net's whole second-phase step, loading included, on our backend and on spconv."""

import gc
import statistics
import time
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from mmdet3d.registry import RUNNERS
from mmengine.hooks import Hook
from mmengine.runner import Runner

from pdnet.benchmark.backbone import Setting
from pdnet.benchmark.timing import Timing
from pdnet.config import load_config

MAX_LOSS_DIFFERENCE = 0.02


@dataclass(frozen=True)
class Workload:
    """A batch: half of its scenes are labelled."""

    root: Path
    scenes: int
    voxel_size: float
    warmup: int  # steps before the timed ones
    steps: int


class StepTimer(Hook):
    """Times steps as the device finishes them, without making the host wait for it."""

    priority = 'NORMAL'  # before the logger, which resets torch's record of peak memory

    def before_train(self, runner: Runner) -> None:
        self.on_gpu = runner.model.data_preprocessor.device.type == 'cuda'
        self.marks: list[Any] = []
        self.peak_bytes = 0
        self.start = time.perf_counter()

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: object, outputs: dict[str, torch.Tensor]
    ) -> None:
        if batch_idx == 0:
            self.first_loss = outputs['loss'].item()
            self.first_step_s = time.perf_counter() - self.start
            if self.on_gpu:
                torch.cuda.reset_peak_memory_stats()  # cuDNN's search takes whatever is free
        if self.on_gpu:
            self.peak_bytes = max(self.peak_bytes, torch.cuda.max_memory_allocated())
            self.marks.append(torch.cuda.Event(enable_timing=True))
            self.marks[-1].record()
        else:
            self.marks.append(time.perf_counter())

    def timing(self, steps: int) -> Timing:
        """Over the last `steps` steps."""
        spans = pairwise(self.marks[-steps - 1 :])
        if self.on_gpu:
            torch.cuda.synchronize()
        times = [a.elapsed_time(b) if self.on_gpu else 1000 * (b - a) for a, b in spans]
        low, median, high = statistics.quantiles(times, n=4, method='inclusive')
        peak = self.peak_bytes / 1e6 if self.on_gpu else None
        return Timing(median, high - low, self.first_step_s, peak)


def step_runner(workload: Workload, setting: Setting) -> Runner:
    """A runner for the paper's ScanNet config in its second phase, without checkpoints."""
    options = {
        'data_root': str(workload.root),
        'work_dir': str(workload.root / 'run'),
        'log_level': 'ERROR',
        'model.precision': setting.precision,
        'model.backbone_3d.backend': setting.backend,
        'model.backbone_2d.pretrained': None,
        'model.data_preprocessor.voxel_size': workload.voxel_size,
        'train_dataloader.batch_size': workload.scenes,
        'train_dataloader.dataset.labelled_ratio': 0.5,
        'train_cfg.labelled_epochs': 0,
        'train_cfg.max_iters': workload.warmup + workload.steps,
        'train_cfg.cuda_graphs': setting.graph,
        'optim_wrapper.optimizer.lr': 0.01,
        'default_hooks.checkpoint': None,
    }
    return RUNNERS.build(load_config('pdnet_scannet_20p', options))


def time_step(workload: Workload, setting: Setting) -> tuple[Timing, float]:
    """The timing, and the first step's loss. Weights and batches are always the same."""
    threads, timer = torch.get_num_threads(), StepTimer()
    gc.collect()
    torch.set_num_threads(setting.threads)
    try:
        runner = step_runner(workload, setting)
        runner.register_hook(timer)
        runner.train()
        return timer.timing(workload.steps), timer.first_loss
    finally:
        torch.set_num_threads(threads)
