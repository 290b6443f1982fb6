"""Score a checkpoint on a split, and write metrics.json into the work dir.

The test split of a benchmark also gives its submission files, in the work dir's submission/.
"""

import argparse
from pathlib import Path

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
    parser.add_argument(
        '--show-dir', metavar='DIR', help='draw input, truth, prediction and confusion matrices'
    )


def run(args: argparse.Namespace) -> None:
    cfg = experiment.read_config(args)
    cfg.update(load_from=args.checkpoint, resume=False)
    if args.split is not None:
        cfg.test_dataloader.dataset.split = args.split
    if args.tta and not cfg.model.get('tta'):
        cfg.model.tta = TTA_COPIES
    hooks = [dict(type='SubmissionHook')]
    if args.show_dir is not None:
        hooks.append(dict(type='ShowHook', out_dir=args.show_dir))
    cfg.custom_hooks = [*cfg.get('custom_hooks', ()), *hooks]
    with experiment.running(cfg) as runner:
        scores = runner.test()
        if '2d/mIoU' in scores:
            views = cfg.test_dataloader.dataset.pipeline[0].get('views')
            among = 'every posed frame' if views is None else f'a fixed {views} frames a scene'
            runner.logger.info(
                f'The 2D scores cover {among}, less those without truth. The frames are listed in '
                f'{Path(runner.work_dir, "metrics.json")}'
            )
