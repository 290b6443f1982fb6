"""When checkpoints are written, and which are kept."""

import os
import re
from pathlib import Path
from typing import Any

from mmdet3d.registry import HOOKS
from mmengine.dist import master_only
from mmengine.hooks import Hook
from mmengine.runner import Runner

from pdnet.engine.checkpoint import write_atomically
from pdnet.engine.distributed import together


@HOOKS.register_module()
class SafeCheckpointHook(Hook):
    """Writes `iter_N.pth` and `last_checkpoint` so that no fault costs the last good checkpoint.

    An old checkpoint is deleted only once a newer one is complete. Those of an earlier run in the
    same work dir are moved to a folder `earlier_TIME`.

    Args:
        interval: Steps between checkpoints. One is also written whenever the loop pauses: to
            validate, on SIGTERM and at its end.
        max_keep_ckpts: How many to keep; -1 keeps all.
    """

    priority = 'VERY_LOW'

    def __init__(self, interval: int = 500, max_keep_ckpts: int = 2) -> None:
        self.interval = interval
        self.max_keep_ckpts = max_keep_ckpts

    def before_train(self, runner: Runner) -> None:
        with together():
            self._set_aside_earlier(runner)

    def after_train_iter(self, runner: Runner, batch_idx: int, **unused: Any) -> None:
        if self.every_n_train_iters(runner, self.interval) or runner.train_loop.pausing:
            path = Path(runner.work_dir, f'iter_{runner.iter + 1}.pth')
            runner.save_checkpoint(runner.work_dir, path.name)
            with together():
                self._supersede_older(path)
            runner.logger.info(f'Saved {path}')

    @master_only
    def _supersede_older(self, path: Path) -> None:
        _point_at(path)
        if self.max_keep_ckpts > 0:
            for old in _checkpoints(path.parent)[: -self.max_keep_ckpts]:
                old.unlink()

    @master_only
    def _set_aside_earlier(self, runner: Runner) -> None:
        """Move away every checkpoint that this run does not continue from, with its scores."""
        work_dir, resumed = Path(runner.work_dir), runner.resumed_from
        for unfinished in work_dir.glob('iter_*.pth.partial'):
            unfinished.unlink()
        others = _checkpoints(work_dir)
        if own := [path for path in others if resumed and path.samefile(resumed)]:
            others = others[others.index(own[0]) + 1 :]
            _point_at(own[0])
        else:
            (work_dir / 'last_checkpoint').unlink(missing_ok=True)
        if others:
            folder = work_dir / f'earlier_{runner.timestamp}'
            folder.mkdir()
            for path in [*others, *work_dir.glob('metrics.json')]:
                path.rename(folder / path.name)
            runner.logger.info(f'Moved the checkpoints of an earlier run to {folder}')


def latest_checkpoint(work_dir: Path) -> Path | None:
    """The checkpoint with the most steps. Every one that has its final name is complete."""
    return next(reversed(_checkpoints(work_dir)), None)


def _checkpoints(work_dir: Path) -> list[Path]:
    """In the order of their steps."""
    found = [path for path in work_dir.glob('*.pth') if re.fullmatch(r'iter_\d+', path.stem)]
    return sorted(found, key=lambda path: int(path.stem.removeprefix('iter_')))


def _point_at(path: Path) -> None:
    write_atomically(path.with_name('last_checkpoint'), lambda file: file.write(os.fsencode(path)))
