"""Import a public data set into a scene folder."""

import argparse
import sys
from importlib import import_module
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    datasets = parser.add_subparsers(dest='dataset', required=True)
    nyuv2 = datasets.add_parser('nyuv2', help='nyu_depth_v2_labeled.mat, or folders of PNG files')
    scannet = datasets.add_parser(
        'scannet', help="the raw download, exported frames, or mmdetection3d's files"
    )
    for dataset in (nyuv2, scannet):
        dataset.add_argument(
            'source', type=Path, metavar='SRC', help='the data set; it is only read'
        )
        dataset.add_argument('root', type=Path, metavar='ROOT', help='the scene folder to write')
        dataset.add_argument(
            '--workers', type=_positive, metavar='N', help='processes (default: one a core)'
        )
    scannet.add_argument(
        '--every',
        type=_positive,
        default=20,
        metavar='N',
        help='of a full sequence, keep the frames whose number N divides (default: %(default)s)',
    )


def run(args: argparse.Namespace) -> int:
    options = {'every': args.every} if 'every' in args else {}
    importer = import_module(f'pdnet.sources.{args.dataset}')
    report = importer.prepare(args.source, args.root, workers=args.workers, **options)
    for note in report.notes:
        print(f'note: {note}')
    for scene_id, cause in sorted(report.failed.items()):
        print(f'failed: {scene_id}: {cause}', file=sys.stderr)
    print(
        f'{args.root}: {len(report.written)} scenes written, '
        f'{len(report.kept)} already there, {len(report.failed)} failed'
    )
    return 1 if report.failed else 0


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f'{text!r} is not a whole number above 0')
    return int(text)
