"""Score a checkpoint on a split, and write metrics.json into the work dir."""

import argparse

from pdnet.cli import experiment

TTA_COPIES = 7


def add_arguments(parser: argparse.ArgumentParser) -> None:
    experiment.add_arguments(parser)
    parser.add_argument('checkpoint')
    parser.add_argument('--split', help='default: test where that has labels, else val')
    parser.add_argument(
        '--tta',
        action='store_true',
        help='also vote over turned and mirrored copies, and report that beside the plain score',
    )


def run(args: argparse.Namespace) -> None:
    cfg = experiment.read_config(args)
    cfg.update(load_from=args.checkpoint, resume=False)
    if args.split is not None:
        cfg.test_dataloader.dataset.split = args.split
    if args.tta and not cfg.model.get('tta'):
        cfg.model.tta = TTA_COPIES
    with experiment.running(cfg) as runner:
        runner.test()
