"""A runner's state, into a checkpoint and out of one."""

import sys
from pathlib import Path
from typing import Any

from mmengine.runner import Runner

from pdnet.engine.fitting import QUICK_MODEL
from pdnet.engine.lineage import config_name
from pdnet.engine.reclassing import for_other_classes
from pdnet.engine.settings import settings_of
from pdnet.engine.teacher import student_of
from pdnet.errors import InputError
from pdnet.formats.checkpoint import load_state, plain

_LIBRARIES = ('pdnet', 'torch', 'numpy', 'mmengine', 'mmcv', 'mmseg', 'mmdet3d', 'timm')
_OWN_CONFIG = 'its own config is vis_data/config.py in the log folder from when its run began'


def describe_run(runner: Runner, steps: int) -> dict[str, Any]:
    """A checkpoint's `meta`, after this many steps."""
    config, split = plain(runner.cfg.to_dict()), runner.train_dataloader.dataset.split
    return dict(
        name=config_name(runner.cfg),
        config=config,
        settings=settings_of(config),
        classes=list(runner.cfg.classes),
        codes=runner.cfg.class_codes,
        fields=dict(runner.learnt),
        split=dict(labelled=split.labelled, unlabelled=split.unlabelled, val=split.val),
        trained_on=runner.history.to_plain(),
        iter=steps,
        schedule=runner.train_loop.schedule(),
        seed=runner.seed,
        versions=versions(),
    )


def snapshot(runner: Runner, meta: dict[str, Any]) -> dict[str, Any]:
    """The checkpoint after the current step. Every rank calls this."""
    checkpoint = dict(
        meta=describe_run(runner, runner.iter + 1) | plain(meta),
        state_dict=dict(student_of(runner).state_dict()),
        optimizer=runner.optim_wrapper.state_dict(),
        param_schedulers=[_scheduler_state(each) for each in runner.param_schedulers or ()],
    )
    runner.call_hook('before_save_checkpoint', checkpoint=checkpoint)
    return checkpoint


def load_weights(
    runner: Runner, checkpoint: dict[str, Any], path: Path, to_tune: bool = False
) -> None:
    """Fill the model, after the hooks have had their say. Those `to_tune` may have any classes."""
    meta, cfg = checkpoint['meta'], runner.cfg
    if meta['config']['model'].get('type') == 'QuickModel' != cfg.model.type:
        raise InputError(f'{path} {QUICK_MODEL}')
    if meta['classes'] != cfg.classes and not to_tune:
        raise InputError(
            f'{path} was trained on other classes than those of {cfg.data_root}. To learn these, '
            'train with --cfg-options load_from=CKPT'
        )
    runner.call_hook('after_load_checkpoint', checkpoint=checkpoint)
    model, state = student_of(runner), checkpoint['state_dict']
    if meta['classes'] != cfg.classes:
        state = for_other_classes(state, meta['classes'], cfg.classes, cfg.model, model)
        shared = len(set(meta['classes']) & set(cfg.classes))
        runner.logger.info(
            f'{path} has other classes. The classifiers start anew, except for the {shared} '
            'classes of the same name.'
        )
    try:
        load_state(model, state)
    except InputError as error:
        raise InputError(f'{path}: {error}; {_OWN_CONFIG}') from error
    # The same weights fit any voxel size, and quietly score worse at another.
    given = cfg.model.get('data_preprocessor', {})
    for name, value in meta['config']['model'].get('data_preprocessor', {}).items():
        if name in ('voxel_size', 'depth_tolerance') and given.get(name, value) != value:
            runner.logger.warning(f'{path} was trained with {name}={value}, not {given[name]}')


def restore(runner: Runner, checkpoint: dict[str, Any], path: Path) -> None:
    """Put a run back where the checkpoint left it."""
    if obstacle := _obstacle_to_resuming(runner, checkpoint):
        raise InputError(f'{path} cannot be resumed: {obstacle}')
    if 'streams' in checkpoint:
        checkpoint['state_dict'] = checkpoint['streams']['student']
    load_weights(runner, checkpoint, path)
    meta = checkpoint['meta']
    # A checkpoint's config leaves out the parts that only training needs.
    apart = dict.fromkeys(getattr(student_of(runner), 'training_only', {}).values())
    if meta['config']['model'] | apart != plain(runner.cfg.to_dict()['model']) | apart:
        runner.logger.warning(f'{path} was trained with other model settings; {_OWN_CONFIG}')
    runner.train_loop.continue_from(meta['iter'], meta.get('schedule'))
    runner._seed = runner.train_dataloader.sampler.seed = meta['seed']
    runner.optim_wrapper.load_state_dict(checkpoint['optimizer'])
    states = checkpoint['param_schedulers']
    for scheduler, state in zip(runner.param_schedulers or (), states, strict=True):
        scheduler.load_state_dict(state)
    runner.logger.info(f'Resumed from {path}, after {meta["iter"]} steps.')


def versions() -> dict[str, str]:
    return {name: str(sys.modules[name].__version__) for name in _LIBRARIES if name in sys.modules}


def _obstacle_to_resuming(runner: Runner, checkpoint: dict[str, Any]) -> str | None:
    if 'optimizer' not in checkpoint:
        return 'it holds weights only; start from them with --cfg-options load_from=CKPT'
    meta, split = checkpoint['meta'], runner.train_dataloader.dataset.split
    if any(meta['split'][part] != getattr(split, part) for part in ('labelled', 'unlabelled')):
        return 'it was trained on another split'
    if meta['iter'] > runner.max_iters:
        return f'it has {meta["iter"]} steps, and this run only {runner.max_iters}'
    stored = _layout(meta['config'], checkpoint['optimizer'], checkpoint['param_schedulers'])
    if stored != _layout(runner.cfg, runner.optim_wrapper.state_dict(), runner.param_schedulers):
        return f'it was trained with another model, optimiser or schedule; {_OWN_CONFIG}'
    return None


def _layout(config: Any, optimizer: dict[str, Any], schedulers: list | None) -> tuple:
    """What must not change for an optimiser's and its schedulers' states to fit."""
    groups = [len(group['params']) for group in optimizer['param_groups']]
    return plain(config['optim_wrapper']['optimizer']['type']), groups, len(schedulers or ())


def _scheduler_state(scheduler: Any) -> dict[str, Any]:
    """mmengine's `OneCycleLR` keeps a method in its state; its constructor sets that again."""
    state = scheduler.state_dict()
    return plain({name: value for name, value in state.items() if not callable(value)})
