"""Train a model on a scene folder."""

import argparse

from pdnet.cli import experiment


def add_arguments(parser: argparse.ArgumentParser) -> None:
    experiment.add_arguments(parser)
    parser.add_argument(
        '--minutes', type=float, help='size the run to take this long, its last validation aside'
    )
    parser.add_argument(
        '--teacher', metavar='CKPT', help='a model, as from `pdnet fit`, that labels the rest'
    )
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
    from pdnet.apis import train

    train(
        args.config,
        minutes=args.minutes,
        teacher=args.teacher,
        resume=True if args.resume == 'auto' else args.resume or False,
        amp=args.amp,
        sync_bn=args.sync_bn != 'none',
        auto_scale_lr=args.auto_scale_lr,
        **experiment.common_arguments(args),
    )
