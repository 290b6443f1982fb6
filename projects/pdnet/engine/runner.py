"""mmengine's Runner, with safe checkpoints and one setting for the data's place."""

import copy
import logging
import os
import sys
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

import torch
from mmdet3d.registry import RUNNERS
from mmengine.config import Config
from mmengine.device import get_device
from mmengine.dist import is_distributed
from mmengine.logging import MMLogger
from mmengine.optim import OptimWrapper
from mmengine.runner import Runner
from torch import nn
from torch.utils.data import DataLoader

from pdnet.compat import keep_freed_memory, start_without_gpu, without_init_report, without_yapf
from pdnet.datasets.splits import split_ids
from pdnet.engine.checkpoint import load_state, plain, read_checkpoint, write_checkpoint
from pdnet.engine.distributed import SceneDataParallel, share_batch_norm, together
from pdnet.engine.saving import latest_checkpoint
from pdnet.engine.teacher import student_of
from pdnet.engine.termination import start_worker
from pdnet.errors import InputError
from pdnet.scenes import SceneFolder
from pdnet.scenes.parallel import usable_cores

_LIBRARIES = ('pdnet', 'torch', 'numpy', 'mmengine', 'mmcv', 'mmseg', 'mmdet3d', 'timm')
_MMENGINE_HOOKS = (
    'runtime_info',
    'timer',
    'sampler_seed',
    'logger',
    'param_scheduler',
    'checkpoint',
)
_OWN_CONFIG = 'its own config is vis_data/config.py in the log folder from when its run began'
_STARTED: Counter[str] = Counter()  # runners of this process, by timestamp


@RUNNERS.register_module()
class PDNetRunner(Runner):
    """Gives the config's `data_root` to every dataset and its classes to the model.

    Checkpoints are those of `pdnet.engine.checkpoint`: mmengine's own cannot be loaded safely, and
    its `resume` executes the config inside them.
    """

    resumed_from: Path | None = None

    @classmethod
    def from_cfg(cls, cfg: Config) -> 'PDNetRunner':
        keep_freed_memory()
        runner = super().from_cfg(_completed(cfg))
        runner.logger.handlers[0].setLevel(runner._console_level)
        return runner

    def setup_env(self, env_cfg: dict[str, Any]) -> None:
        if self.distributed and not is_distributed():
            if self.launcher == 'pytorch' and 'RANK' not in os.environ:
                raise InputError('--launcher pytorch needs torchrun; use tools/dist_train.sh')
            if not torch.cuda.is_available():
                start_without_gpu(self.launcher, **env_cfg.get('dist_cfg', {}))
        super().setup_env(env_cfg)
        # Runners that start within a second would share their logger, message hub and log folder.
        _STARTED[self.timestamp] += 1
        if (count := _STARTED[self.timestamp]) > 1:
            self._timestamp = f'{self.timestamp}_{count}'

    def build_logger(self, *args: Any, **kwargs: Any) -> MMLogger:
        """The config and hook order, some 400 lines, go to the log file only."""
        logger = super().build_logger(*args, **kwargs)
        self._console_level = logger.handlers[0].level
        logger.handlers[0].setLevel(max(self._console_level, logging.WARNING))
        return logger

    def _log_env(self, env_cfg: dict[str, Any]) -> None:
        """mmengine's own report starts compilers to ask for their versions."""
        device = torch.cuda.get_device_name() if torch.cuda.is_available() else 'CPU'
        self.logger.info(f'{self.world_size} x {device}, seed {self.seed}, {_versions()}')
        self.logger.info(f'Config:\n{self.cfg.pretty_text}')

    def dump_config(self) -> None:
        """Never over the user's own file, which may lie in the work dir."""
        source = self.cfg.filename
        if source is None or Path(source).parent.resolve() != Path(self.work_dir).resolve():
            super().dump_config()

    def wrap_model(self, model_wrapper_cfg: dict | None, model: nn.Module) -> nn.Module:
        if not self.distributed or model_wrapper_cfg is not None:
            return super().wrap_model(model_wrapper_cfg, model)
        unused = self.cfg.get('find_unused_parameters', False)
        wrapped = SceneDataParallel(model.to(get_device()), find_unused_parameters=unused)
        # Converted last, since the wrapper refuses a SyncBatchNorm on a CPU.
        return share_batch_norm(wrapped) if self.cfg.get('sync_bn') else wrapped

    @staticmethod
    def build_dataloader(dataloader: DataLoader | dict, *args: Any, **kwargs: Any) -> DataLoader:
        if isinstance(dataloader, DataLoader):
            return dataloader
        loader = Runner.build_dataloader(_fitted_to_machine(dataloader), *args, **kwargs)
        loader.worker_init_fn = partial(start_worker, loader.worker_init_fn)
        return loader

    def scale_lr(self, optim_wrapper: OptimWrapper, auto_scale_lr: dict | None = None) -> None:
        """Our batch size is already the total, which mmengine would multiply by the devices."""
        if auto_scale_lr and auto_scale_lr.get('enable'):
            ratio = self._train_dataloader['batch_size'] / auto_scale_lr['base_batch_size']
            for group in optim_wrapper.param_groups:
                group['lr'] *= ratio
            self.logger.info(f'The learning rate is scaled by {ratio:g}, as the batch size is.')

    def _init_model_weights(self) -> None:
        """Pretrained weights are not fetched for a run that a checkpoint will overwrite."""
        if self._checkpoint_to_load() is None:
            with without_init_report(student_of(self)):
                super()._init_model_weights()

    def _checkpoint_to_load(self) -> Path | None:
        if self._load_from is not None:
            return Path(self._load_from).absolute()
        return latest_checkpoint(Path(self.work_dir)) if self._resume else None

    def load_or_resume(self) -> None:
        path = self._checkpoint_to_load()
        if path is not None and not self._has_loaded:
            (self.resume if self._resume else self.load_checkpoint)(path)

    def load_checkpoint(self, filename: str | Path, **unused: Any) -> dict[str, Any]:
        checkpoint = read_checkpoint(filename)
        self._load(checkpoint, filename)
        return checkpoint

    def resume(self, filename: str | Path, **unused: Any) -> None:
        checkpoint = read_checkpoint(filename)
        if obstacle := self._obstacle_to_resuming(checkpoint):
            raise InputError(f'{filename} cannot be resumed: {obstacle}')
        self.resumed_from = Path(filename)
        if 'streams' in checkpoint:
            checkpoint['state_dict'] = checkpoint['streams']['student']
        self._load(checkpoint, filename)
        meta = checkpoint['meta']
        if meta['config']['model'] != plain(self.cfg.to_dict()['model']):
            self.logger.warning(f'{filename} was trained with other model settings; {_OWN_CONFIG}')
        self.train_loop._iter = meta['iter']
        self._seed = self.train_dataloader.sampler.seed = meta['seed']
        self.optim_wrapper.load_state_dict(checkpoint['optimizer'])
        states = checkpoint['param_schedulers']
        for scheduler, state in zip(self.param_schedulers or (), states, strict=True):
            scheduler.load_state_dict(state)
        self.logger.info(f'Resumed from {filename}, after {meta["iter"]} steps.')

    def _obstacle_to_resuming(self, checkpoint: dict[str, Any]) -> str | None:
        if 'optimizer' not in checkpoint:
            return 'it holds weights only; start from them with --cfg-options load_from=CKPT'
        meta = checkpoint['meta']
        if meta['split'] != vars(self.train_dataloader.dataset.split):
            return 'it was trained on another split'
        if meta['iter'] > self.max_iters:
            return f'it has {meta["iter"]} steps, and this run only {self.max_iters}'
        stored = _layout(meta['config'], checkpoint['optimizer'], checkpoint['param_schedulers'])
        if stored != _layout(self.cfg, self.optim_wrapper.state_dict(), self.param_schedulers):
            return f'it was trained with another model, optimiser or schedule; {_OWN_CONFIG}'
        return None

    def _load(self, checkpoint: dict[str, Any], filename: str | Path) -> None:
        meta = checkpoint['meta']
        if meta['classes'] != self.cfg.classes:
            raise InputError(
                f'{filename} was trained on other classes than those of {self.cfg.data_root}'
            )
        self.call_hook('after_load_checkpoint', checkpoint=checkpoint)
        load_state(student_of(self), checkpoint['state_dict'])
        self._has_loaded = True
        # The same weights fit any voxel size, and quietly score worse at another.
        given = self.cfg.model.get('data_preprocessor', {})
        for name, value in meta['config']['model'].get('data_preprocessor', {}).items():
            if isinstance(value, int | float) and given.get(name, value) != value:
                self.logger.warning(
                    f'{filename} was trained with {name}={value}, not {given[name]}'
                )

    def save_checkpoint(
        self, out_dir: str, filename: str, *args: Any, meta: dict | None = None, **unused: Any
    ) -> None:
        """Save the state after the current step. Every rank calls this, and rank 0 writes."""
        about = dict(
            config=plain(self.cfg.to_dict()),
            classes=list(self.cfg.classes),
            split=vars(self.train_dataloader.dataset.split),
            iter=self.iter + 1,
            seed=self.seed,
            versions=_versions(),
        )
        checkpoint = dict(
            meta=about | plain(meta or {}),
            state_dict=dict(student_of(self).state_dict()),
            optimizer=self.optim_wrapper.state_dict(),
            param_schedulers=[_scheduler_state(each) for each in self.param_schedulers or ()],
        )
        self.call_hook('before_save_checkpoint', checkpoint=checkpoint)
        with together():
            if self.rank == 0:
                write_checkpoint(checkpoint, Path(out_dir, filename))


def _completed(cfg: Config) -> Config:
    """A copy with all that follows from the scene folder, the work dir and the precision."""
    cfg = without_yapf(copy.deepcopy(cfg))
    folder = SceneFolder(cfg.data_root)
    cfg.classes = list(folder.classes)
    cfg.model.get('decode_head', cfg.model).num_classes = len(folder.classes)
    if not split_ids(folder, 'val'):
        cfg.update(val_dataloader=None, val_cfg=None, val_evaluator=None)
    if cfg.model.get('precision') == 'float16':
        cfg.optim_wrapper.type = 'ScaledOptimWrapper'
    for stage in ('train', 'val', 'test'):
        if loader := cfg.get(f'{stage}_dataloader'):
            loader.dataset.data_root = str(cfg.data_root)
        metrics = cfg.get(f'{stage}_evaluator') or []
        for metric in metrics if isinstance(metrics, list) else [metrics]:
            if metric.get('type') == 'DualModalMetric':
                metric.out_file = str(Path(cfg.work_dir, 'metrics.json'))
    # mmengine lets None switch off only the hooks that it has by default.
    hooks = cfg.get('default_hooks', {})
    for name in set(hooks) - set(_MMENGINE_HOOKS):
        if hooks[name] is None:
            del hooks[name]
    return cfg


def _fitted_to_machine(loader: dict[str, Any]) -> dict[str, Any]:
    """Resolve `num_workers='auto'`. Workers only pay where a GPU leaves the cores free."""
    on_gpu = torch.cuda.is_available()
    loader = {'pin_memory': on_gpu, **loader}
    if loader.get('num_workers') == 'auto':
        # torchrun's processes share the machine's cores, where Slurm gives each task its own.
        cores = usable_cores() // int(os.environ.get('LOCAL_WORLD_SIZE', 1))
        loader['num_workers'] = min(max(cores - 2, 1), 12) if on_gpu else 0
    return loader


def _layout(config: Any, optimizer: dict[str, Any], schedulers: list | None) -> tuple:
    """What must not change for an optimiser's and its schedulers' states to fit."""
    groups = [len(group['params']) for group in optimizer['param_groups']]
    return plain(config['optim_wrapper']['optimizer']['type']), groups, len(schedulers or ())


def _scheduler_state(scheduler: Any) -> dict[str, Any]:
    """mmengine's `OneCycleLR` keeps a method in its state; its constructor sets that again."""
    state = scheduler.state_dict()
    return plain({name: value for name, value in state.items() if not callable(value)})


def _versions() -> dict[str, str]:
    return {name: str(sys.modules[name].__version__) for name in _LIBRARIES if name in sys.modules}
