"""Fit the quick model to the clicks and labels of a root's training scenes, in seconds."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('root', type=Path, metavar='ROOT', help='a scene folder')
    parser.add_argument('--out', type=Path, required=True, metavar='MODEL.pth')
    parser.add_argument('--device', help='such as cpu or cuda:1 (default: the GPU, if any)')
    parser.add_argument('--no-score', action='store_true', help='skip the fit on fewer labels')


def run(args: argparse.Namespace) -> None:
    from pdnet.apis import fit
    from pdnet.compat.torch import keep_freed_memory

    keep_freed_memory()
    done = fit(args.root, args.out, device=args.device, score=not args.no_score)
    print(f'{args.out}: fitted to {done.clicks:,} clicks and {len(done.labelled)} labelled clouds')
    if done.unused:
        print(f'No training scenes, so their clicks are left out: {", ".join(done.unused)}')
    if done.unlearnt:
        print(f'Without a label, and so never predicted: {", ".join(done.unlearnt)}')
    for scores in done.held_back:
        print(scores)
    if not (done.held_back or args.no_score):
        print('There are too few labels to hold any back for a score.')
