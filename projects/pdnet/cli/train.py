"""Train a model on a scene folder."""

import argparse
from pathlib import Path

from pdnet.cli import experiment
from pdnet.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    experiment.add_arguments(parser)
    parser.add_argument(
        '--resume',
        nargs='?',
        const='auto',
        metavar='CKPT',
        help="continue from this checkpoint, or from the work dir's latest if it has one",
    )
    parser.add_argument(
        '--amp',
        action='store_true',
        help='use float16 on a GPU that lacks bfloat16; devices that have it use it anyway',
    )
    parser.add_argument(
        '--sync_bn', choices=['none', 'torch'], default='none', help='share BatchNorm over devices'
    )
    parser.add_argument(
        '--auto-scale-lr', action='store_true', help='scale the learning rate with the batch size'
    )


def run(args: argparse.Namespace) -> None:
    import torch

    import pdnet.compat  # noqa: F401
    from pdnet.engine.saving import latest_checkpoint

    cfg = experiment.read_config(args)
    # A job script passes --resume from its first start on, when the config's load_from must hold.
    checkpoint = latest_checkpoint(Path(cfg.work_dir)) if args.resume == 'auto' else args.resume
    if checkpoint is not None:
        cfg.update(resume=True, load_from=str(checkpoint))
    if args.amp:
        lacks_bfloat16 = torch.cuda.is_available() and torch.cuda.get_device_capability() < (8, 0)
        cfg.model.precision = 'float16' if lacks_bfloat16 else 'auto'
    if args.sync_bn != 'none':
        cfg.sync_bn = args.sync_bn
    if args.auto_scale_lr:
        if 'auto_scale_lr' not in cfg:
            raise InputError('--auto-scale-lr needs auto_scale_lr.base_batch_size in the config')
        cfg.auto_scale_lr.enable = True
    with experiment.running(cfg) as runner:
        if args.resume is not None and checkpoint is None:
            runner.logger.info(f'{cfg.work_dir} has no checkpoint to resume, so this is a new run.')
        runner.train()
