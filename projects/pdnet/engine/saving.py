"""When checkpoints are written, and which are kept."""

import os
import re
import signal
from pathlib import Path
from typing import Any

from mmdet3d.registry import HOOKS
from mmengine.dist import master_only
from mmengine.hooks import Hook
from mmengine.runner import Runner

from pdnet.engine.checkpoint import write_atomically


@HOOKS.register_module()
class SafeCheckpointHook(Hook):
    """Writes `iter_N.pth` and `last_checkpoint` so that no fault costs the last good checkpoint.

    An old checkpoint is deleted only once a newer one is complete. Those of an earlier run in the
    same work dir are moved to a folder `earlier_TIME`. SIGTERM saves, and then ends the run.

    Args:
        interval: Steps between checkpoints. The last step always writes one.
        max_keep_ckpts: How many to keep; -1 keeps all.
    """

    priority = 'VERY_LOW'

    def __init__(self, interval: int = 500, max_keep_ckpts: int = 2) -> None:
        self.interval = interval
        self.max_keep_ckpts = max_keep_ckpts
        self._terminated = False

    def before_train(self, runner: Runner) -> None:
        self._set_aside_earlier(runner)
        self._handler = signal.signal(signal.SIGTERM, self._on_sigterm)

    def after_train(self, runner: Runner) -> None:
        signal.signal(signal.SIGTERM, self._handler)

    def after_train_iter(self, runner: Runner, batch_idx: int, **unused: Any) -> None:
        due = self.every_n_train_iters(runner, self.interval) or self.is_last_train_iter(runner)
        if due or self._terminated:
            self._save(runner)
        if self._terminated:
            raise SystemExit(128 + signal.SIGTERM)

    def _on_sigterm(self, *unused: object) -> None:
        self._terminated = True

    @master_only
    def _save(self, runner: Runner) -> None:
        path = Path(runner.work_dir, f'iter_{runner.iter + 1}.pth')
        runner.save_checkpoint(runner.work_dir, path.name)
        write_atomically(
            path.with_name('last_checkpoint'), lambda file: file.write(os.fsencode(path))
        )
        runner.logger.info(f'Saved {path}')
        if self.max_keep_ckpts > 0:
            for _, old in _checkpoints(path.parent)[: -self.max_keep_ckpts]:
                old.unlink()

    @master_only
    def _set_aside_earlier(self, runner: Runner) -> None:
        """Move away every checkpoint that this run does not continue from."""
        work_dir = Path(runner.work_dir)
        continued = runner.resumed_from is not None and runner.resumed_from.parent == work_dir
        others = [
            path for step, path in _checkpoints(work_dir) if not continued or step > runner.iter
        ]
        if not others:
            return
        folder = work_dir / f'earlier_{runner.timestamp}'
        folder.mkdir(exist_ok=True)
        if not continued:
            (work_dir / 'last_checkpoint').unlink(missing_ok=True)
        for path in others:
            path.rename(folder / path.name)
        runner.logger.info(f'Moved {len(others)} checkpoints of an earlier run to {folder}')


def latest_checkpoint(work_dir: Path) -> Path | None:
    """The checkpoint with the most steps. Every one that has its final name is complete."""
    found = _checkpoints(work_dir)
    return found[-1][1] if found else None


def _checkpoints(work_dir: Path) -> list[tuple[int, Path]]:
    matches = ((re.fullmatch(r'iter_(\d+)\.pth', path.name), path) for path in work_dir.iterdir())
    return sorted((int(match[1]), path) for match, path in matches if match)
