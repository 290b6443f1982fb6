"""mmengine's Runner, with safe checkpoints and one setting for the data's place."""

import copy
import json
import logging
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from mmdet3d.registry import RUNNERS
from mmengine.config import Config
from mmengine.dist import master_only
from mmengine.logging import MMLogger
from mmengine.runner import Runner

from pdnet import __version__
from pdnet.compat import keep_freed_memory
from pdnet.datasets.splits import split_ids
from pdnet.engine.checkpoint import load_state, read_checkpoint, write_checkpoint
from pdnet.engine.saving import latest_checkpoint
from pdnet.engine.teacher import student_of
from pdnet.errors import InputError
from pdnet.scenes import SceneFolder
from pdnet.scenes.parallel import usable_cores


@RUNNERS.register_module()
class PDNetRunner(Runner):
    """Gives the config's `data_root` to every dataset and its classes to the model.

    Checkpoints are those of `pdnet.engine.checkpoint`: mmengine's own cannot be loaded safely, and
    its `resume` executes the config inside them.
    """

    resumed_from: Path | None = None

    @classmethod
    def from_cfg(cls, cfg: Config) -> 'PDNetRunner':
        cfg = copy.deepcopy(cfg)
        folder = SceneFolder(cfg.data_root)
        cfg.classes = list(folder.classes)
        cfg.model.num_classes = len(folder.classes)
        if not split_ids(folder, 'val'):
            cfg.update(val_dataloader=None, val_cfg=None, val_evaluator=None)
        if cfg.model.get('precision') == 'float16':
            cfg.optim_wrapper.type = 'AmpOptimWrapper'  # for its gradient scaler
        for stage in ('train', 'val', 'test'):
            if loader := cfg.get(f'{stage}_dataloader'):
                loader.dataset.data_root = str(cfg.data_root)
                _fit_to_machine(loader, cfg.get('launcher', 'none'))
            if evaluator := cfg.get(f'{stage}_evaluator'):
                evaluator.out_file = str(Path(cfg.work_dir, 'metrics.json'))
        keep_freed_memory()
        runner = super().from_cfg(cfg)
        runner.logger.handlers[0].setLevel(runner._console_level)
        return runner

    def build_logger(self, *args: Any, **kwargs: Any) -> MMLogger:
        """The environment, config and hook order, some 400 lines, go to the log file only."""
        logger = super().build_logger(*args, **kwargs)
        self._console_level = logger.handlers[0].level
        logger.handlers[0].setLevel(logging.ERROR)
        return logger

    def _init_model_weights(self) -> None:
        """Pretrained weights are not fetched for a run that a checkpoint will overwrite."""
        if self._checkpoint_to_load() is None:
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
        if checkpoint['meta']['classes'] != self.cfg.classes:
            raise InputError(
                f'{filename} was trained on other classes than those of {self.cfg.data_root}'
            )
        self.call_hook('after_load_checkpoint', checkpoint=checkpoint)
        load_state(student_of(self), checkpoint['state_dict'])
        self._has_loaded = True
        return checkpoint

    def resume(self, filename: str | Path, **unused: Any) -> None:
        checkpoint = self.load_checkpoint(filename)
        meta = checkpoint['meta']
        if 'optimizer' not in checkpoint:
            raise InputError(f'{filename} holds weights only, and cannot be resumed')
        if meta['split'] != vars(self.train_dataloader.dataset.split):
            raise InputError(f'{filename} was trained on another split, and cannot be resumed')
        self.train_loop._iter = meta['iter']
        self._seed = self.train_dataloader.sampler.seed = meta['seed']
        self.optim_wrapper.load_state_dict(checkpoint['optimizer'])
        states = checkpoint['param_schedulers']
        for scheduler, state in zip(self.param_schedulers or (), states, strict=True):
            scheduler.load_state_dict(state)
        self.resumed_from = Path(filename)
        self.logger.info(f'Resumed from {filename}, after {meta["iter"]} steps.')

    @master_only
    def save_checkpoint(self, out_dir: str, filename: str, *args: Any, **kwargs: Any) -> None:
        """Save the state after the current step."""
        libraries = {name: version(name) for name in ('torch', 'mmengine', 'mmdet3d', 'timm')}
        meta = dict(
            config=json.loads(json.dumps(self.cfg.to_dict(), default=repr)),
            classes=list(self.cfg.classes),
            split=vars(self.train_dataloader.dataset.split),
            iter=self.iter + 1,
            seed=self.seed,
            versions=dict(libraries, pdnet=__version__),
        )
        checkpoint = dict(
            meta=meta,
            state_dict=dict(student_of(self).state_dict()),
            optimizer=self.optim_wrapper.state_dict(),
            param_schedulers=[_plain(each.state_dict()) for each in self.param_schedulers or ()],
        )
        self.call_hook('before_save_checkpoint', checkpoint=checkpoint)
        write_checkpoint(checkpoint, Path(out_dir, filename))


def _plain(state: dict[str, Any]) -> dict[str, Any]:
    """mmengine's `OneCycleLR` keeps a method in its state; its constructor sets that again."""
    return {name: value for name, value in state.items() if not callable(value)}


def _fit_to_machine(loader: dict[str, Any], launcher: str) -> None:
    """Resolve `num_workers='auto'`. Workers only pay where a GPU leaves the cores free."""
    on_gpu = torch.cuda.is_available()
    loader.setdefault('pin_memory', on_gpu)
    if loader.get('num_workers') == 'auto':
        processes = 1 if launcher == 'none' else max(torch.cuda.device_count(), 1)
        loader['num_workers'] = min(max(usable_cores() // processes - 2, 1), 12) if on_gpu else 0
