"""What `train` and `test` share: their common flags, and the way from those to a runner."""

import argparse
import os
import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from pdnet.errors import InputError

if TYPE_CHECKING:
    from mmengine.config import Config
    from mmengine.runner import Runner

_OUT_OF_MEMORY = {
    'DataLoader worker .*(Killed|Bus error)|shared memory|write to file </torch': (
        'a loader worker ran out of memory or of /dev/shm. Lower train_dataloader.num_workers.'
    ),
    "out of memory|can't allocate memory|MemoryError|bad_alloc|ALLOC_FAILED": (
        'out of memory. For training lower train_dataloader.batch_size, and for testing '
        'model.views_per_pass; or raise model.data_preprocessor.voxel_size.'
    ),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('config', help="a config file, or a shipped config's name")
    parser.add_argument('--data', metavar='ROOT', help="the scene folder (default: the config's)")
    parser.add_argument('--work-dir', metavar='DIR', help='default: work_dirs/CONFIG')
    add_cfg_options(parser)
    parser.add_argument('--launcher', choices=['none', 'pytorch', 'slurm', 'mpi'], default='none')
    parser.add_argument('--local_rank', '--local-rank', type=int, default=0, help=argparse.SUPPRESS)


def add_cfg_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        '--cfg-options',
        nargs='+',
        action='extend',
        default=[],
        metavar='KEY=VALUE',
        help='override settings, such as train_cfg.max_iters=100',
    )


def read_config(args: argparse.Namespace) -> 'Config':
    """The config that the common flags describe."""
    from pdnet.config import check_options, load_config, parse_options

    os.environ.setdefault('LOCAL_RANK', str(args.local_rank))
    options = parse_options(args.cfg_options)
    check_options(load_config(args.config), options)
    cfg = load_config(args.config, options)
    # Without this, torchrun's processes would each train alone, into one work dir.
    under_torchrun = 'TORCHELASTIC_RUN_ID' in os.environ
    cfg.launcher = 'pytorch' if args.launcher == 'none' and under_torchrun else args.launcher
    if args.data is not None:
        cfg.data_root = args.data
    cfg.work_dir = args.work_dir or cfg.get('work_dir') or f'work_dirs/{Path(cfg.filename).stem}'
    return cfg


@contextmanager
def running(cfg: 'Config') -> Iterator['Runner']:
    """A runner for `cfg`, with its users' faults reduced to one line, unless it logs at DEBUG."""
    import torch

    import pdnet.plugin  # noqa: F401  # isort: skip
    from mmdet3d.registry import RUNNERS

    joined = torch.distributed.is_initialized()
    try:
        yield RUNNERS.build(cfg)
    except Exception as error:
        if cfg.get('log_level') == 'DEBUG':
            traceback.print_exc()
        if message := _users_fault(error):
            traceback.clear_frames(error.__traceback__)  # which hold workers and GPU memory
            raise InputError(message) from error
        raise
    if torch.distributed.is_initialized() and not joined:
        torch.distributed.destroy_process_group()


def _users_fault(error: Exception) -> str | None:
    """What to tell the user, or None for what may well be a fault of ours."""
    from pdnet.config import describe

    text = f'{type(error).__name__}: {error}'
    if 'InputError: ' in text:  # a loader's worker sends its whole traceback as the message
        return text.rpartition('InputError: ')[2].strip()
    if isinstance(error, RuntimeError | MemoryError):
        return next((say for sign, say in _OUT_OF_MEMORY.items() if re.search(sign, text)), None)
    frames = traceback.extract_tb(error.__traceback__)
    building = any('mmengine' in f.filename and f.name.startswith('build_') for f in frames)
    if building and not isinstance(error, OSError):
        return f'the config cannot be built: {describe(error)}'
    return None
