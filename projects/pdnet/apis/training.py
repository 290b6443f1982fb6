"""`pdnet train` and `pdnet test` as functions."""

# ruff: noqa: PT028  # `test` is not one of pytest's

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

import pdnet.plugin  # noqa: F401
from pdnet.apis.experiment import read_config, running
from pdnet.engine.work_dir import latest_checkpoint
from pdnet.errors import InputError
from pdnet.formats.checkpoint import find_checkpoint
from pdnet.labelling.model import stored_sizes


def train(
    config: str | Path,
    data: str | Path | None = None,
    work_dir: str | Path | None = None,
    options: Mapping[str, Any] | None = None,
    *,
    minutes: float | None = None,
    teacher: str | Path | None = None,
    resume: bool | str | Path = False,
    amp: bool = False,
    sync_bn: bool = False,
    auto_scale_lr: bool = False,
    launcher: str = 'none',
) -> Path | None:
    """Train a model, and return its last checkpoint; None if the config saves none.

    Args:
        config: A config file, or a shipped config's name.
        data: The scene folder; by default the config's.
        work_dir: By default `work_dirs/CONFIG`.
        options: Settings to override, by dotted key.
        minutes: Size the run to take this long, its last validation aside.
        teacher: A checkpoint, such as a fitted model, that labels what has no label from the start.
        resume: A checkpoint to continue from, or True for the work dir's latest if it has one.
        amp: Use float16 on a GPU that lacks bfloat16.
        sync_bn: Share BatchNorm over devices.
        auto_scale_lr: Scale the learning rate with the batch size.
        launcher: 'pytorch', 'slurm' or 'mpi', where that started several processes.
    """
    cfg = read_config(config, data, work_dir, options, launcher)
    if 'train_cfg' not in cfg:
        raise InputError(f'{config} does not train; `pdnet fit` makes a quick model')
    if teacher is not None:
        if not cfg.default_hooks.get('pseudo_labels'):
            raise InputError(f'{config} has no default_hooks.pseudo_labels, and takes no teacher')
        cfg.default_hooks.pseudo_labels.update(teacher=str(teacher), partly_labelled=True)
        cfg.train_cfg.mixed_epochs += cfg.train_cfg.labelled_epochs
        cfg.train_cfg.labelled_epochs = 0
    folder = Path(cfg.work_dir)
    # A job script resumes from its first start on, when the config's load_from must hold.
    checkpoint = latest_checkpoint(folder) if resume is True else resume
    if checkpoint:
        cfg.update(resume=True, load_from=str(checkpoint))
    cfg.refit = not cfg.get('resume')
    if minutes is not None:
        cfg.train_cfg.minutes = minutes
    if amp:
        lacks_bfloat16 = torch.cuda.is_available() and torch.cuda.get_device_capability() < (8, 0)
        cfg.model.precision = 'float16' if lacks_bfloat16 else 'auto'
    if sync_bn:
        cfg.sync_bn = 'torch'
    if auto_scale_lr:
        if 'auto_scale_lr' not in cfg:
            raise InputError('--auto-scale-lr needs auto_scale_lr.base_batch_size in the config')
        cfg.auto_scale_lr.enable = True
    with running(cfg) as runner:
        if resume and not checkpoint:
            runner.logger.info(f'{folder} has no checkpoint to resume, so this is a new run.')
        runner.train()
    return runner.saved.get(runner.iter)


def test(
    config: str | Path,
    checkpoint: str | Path,
    data: str | Path | None = None,
    work_dir: str | Path | None = None,
    options: Mapping[str, Any] | None = None,
    *,
    split: str | None = None,
    tta: int = 0,
    show_dir: str | Path | None = None,
    launcher: str = 'none',
) -> dict[str, Any]:
    """Score a checkpoint, and return what goes into `metrics.json`. See `train` for the rest.

    Args:
        split: By default 'test' where that has labels, else 'val'.
        tta: How many turned and mirrored copies also vote, in a score beside the plain one.
        show_dir: Where to draw input, truth, prediction and confusion matrices.
    """
    cfg = read_config(config, data, work_dir, options, launcher)
    cfg.update(load_from=str(find_checkpoint(checkpoint)), resume=False)
    if cfg.model.type == 'QuickModel':  # whose size is that of its labels
        cfg.model.update(stored_sizes(cfg.load_from))
    if split is not None:
        cfg.test_dataloader.dataset.split = split
    if tta and not cfg.model.get('tta'):
        cfg.model.tta = tta
    hooks = [dict(type='SubmissionHook')]
    if show_dir is not None:
        hooks.append(dict(type='ShowHook', out_dir=str(show_dir)))
    cfg.custom_hooks = [*cfg.get('custom_hooks', ()), *hooks]
    with running(cfg) as runner:
        scores = runner.test()
        if '2d/mIoU' in scores:
            views = cfg.test_dataloader.dataset.pipeline[0].get('views')
            among = 'every posed frame' if views is None else f'a fixed {views} frames a scene'
            runner.logger.info(
                f'The 2D scores cover {among}, less those without truth. The frames are listed in '
                f'{Path(runner.work_dir, "metrics.json")}'
            )
    for metric in runner.test_evaluator.metrics:
        scores |= getattr(metric, 'report', {})
    return scores


test.__test__ = False  # type: ignore[attr-defined]  # or pytest would run it wherever it is imported
