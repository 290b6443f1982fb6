"""What `train` and `test` share: their common flags, and the way from those to a runner."""

import argparse
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from pdnet.errors import InputError

if TYPE_CHECKING:
    from mmengine.config import Config
    from mmengine.runner import Runner


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('config', help="a config file, or a shipped config's name")
    parser.add_argument('--data', metavar='ROOT', help="the scene folder (default: the config's)")
    parser.add_argument('--work-dir', metavar='DIR', help='default: work_dirs/CONFIG')
    parser.add_argument(
        '--cfg-options',
        nargs='+',
        action='extend',
        default=[],
        metavar='KEY=VALUE',
        help='override settings, such as train_cfg.max_iters=100',
    )
    parser.add_argument('--launcher', choices=['none', 'pytorch', 'slurm', 'mpi'], default='none')
    parser.add_argument('--local_rank', '--local-rank', type=int, default=0, help=argparse.SUPPRESS)


def read_config(args: argparse.Namespace) -> 'Config':
    """The config that the common flags describe."""
    from pdnet.config import load_config, parse_options

    os.environ.setdefault('LOCAL_RANK', str(args.local_rank))
    cfg = load_config(args.config, parse_options(args.cfg_options))
    cfg.launcher = args.launcher
    cfg.data_root = args.data or cfg.data_root
    cfg.work_dir = args.work_dir or cfg.get('work_dir') or f'work_dirs/{Path(cfg.filename).stem}'
    return cfg


@contextmanager
def running(cfg: 'Config') -> Iterator['Runner']:
    """A runner for `cfg`, with its users' faults reduced to one line."""
    import torch

    import pdnet.plugin  # noqa: F401  # isort: skip
    from mmdet3d.registry import RUNNERS

    try:
        yield RUNNERS.build(cfg)
    except InputError as error:
        # A loader's worker sends its whole traceback as the message.
        raise InputError(str(error).rpartition('InputError: ')[2].strip()) from error
    except torch.cuda.OutOfMemoryError as error:
        raise InputError(
            'the GPU is out of memory. For training lower train_dataloader.batch_size, and for '
            'testing model.views_per_pass; or raise model.data_preprocessor.voxel_size.'
        ) from error
