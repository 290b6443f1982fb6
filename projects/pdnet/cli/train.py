"""Train a model on a scene folder."""

import argparse

from pdnet.cli import experiment
from pdnet.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    experiment.add_arguments(parser)
    parser.add_argument(
        '--resume',
        nargs='?',
        const='auto',
        metavar='CKPT',
        help="continue from this checkpoint, or from the work dir's latest",
    )
    parser.add_argument(
        '--amp',
        action='store_true',
        help='use float16 on a GPU that lacks bfloat16; devices that have it use it anyway',
    )
    parser.add_argument('--sync_bn', choices=['none', 'torch'], default='none')
    parser.add_argument(
        '--auto-scale-lr', action='store_true', help='scale the learning rate with the batch size'
    )


def run(args: argparse.Namespace) -> None:
    import torch

    cfg = experiment.read_config(args)
    if args.resume is not None:
        cfg.update(resume=True, load_from=None if args.resume == 'auto' else args.resume)
    if args.amp and torch.cuda.is_available() and torch.cuda.get_device_capability() < (8, 0):
        cfg.model.precision = 'float16'
    if args.sync_bn != 'none':
        cfg.sync_bn = args.sync_bn
    if args.auto_scale_lr:
        if 'auto_scale_lr' not in cfg:
            raise InputError('--auto-scale-lr needs auto_scale_lr.base_batch_size in the config')
        cfg.auto_scale_lr.enable = True
    with experiment.running(cfg) as runner:
        runner.train()
