"""Label new scenes with a checkpoint, and list those worth labelling by hand."""

import argparse
from pathlib import Path

from pdnet.cli.prepare import positive, print_outcomes
from pdnet.cli.test import TTA_COPIES

_LISTED = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        'checkpoint', type=Path, metavar='CKPT', help='a checkpoint, or `indoor` for rooms'
    )
    parser.add_argument(
        'scenes',
        type=Path,
        nargs='+',
        metavar='SCENE',
        help="a scene's folder, a whole root, or a PLY, LAS, LAZ or .bin file; it is only read",
    )
    parser.add_argument('--out', type=Path, required=True, metavar='DIR', help='gets DIR/ID/')
    parser.add_argument('--device', help='such as cpu or cuda:1 (default: the GPU, if any)')
    parser.add_argument(
        '--import',
        dest='modules',
        action='append',
        default=[],
        metavar='MODULE',
        help='a module or .py file that registers parts of your own',
    )
    parser.add_argument('--tta', action='store_true', help='vote over turned and mirrored copies')
    parser.add_argument('--paint', action='store_true', help="give points their classes' colours")
    parser.add_argument('--split-classes', action='store_true', help='also write one file a class')
    keep = parser.add_mutually_exclusive_group()
    keep.add_argument(
        '--keep-labels', action='store_true', help='predict only the points that have no label'
    )
    keep.add_argument(
        '--keep-corrections',
        action='store_true',
        help='likewise, but renew the labels of an earlier prediction that you did not change',
    )
    parser.add_argument(
        '--unit', help='of clouds that declare none: m, cm, mm, ft, us-ft, in or degree'
    )
    parser.add_argument('--up', help='their up direction: z, y, x, or such as --up=-y')
    parser.add_argument(
        '--without',
        action='append',
        metavar='FIELD',
        help='do without colour or intensity, though the model learnt from it',
    )
    parser.add_argument('--no-pictures', action='store_true', help='write labels only')
    parser.add_argument(
        '--tile-points', type=positive, metavar='N', help='most points in a tile (default: 1000000)'
    )
    parser.add_argument(
        '--views-per-pass', type=positive, metavar='N', help='most frames at once (default: 16)'
    )


def run(args: argparse.Namespace) -> int:
    from pdnet.apis import Predictor, label_scenes
    from pdnet.config import import_parts

    for module in args.modules:
        import_parts(module)
    settings = dict(tile_points=args.tile_points, views_per_pass=args.views_per_pass)
    settings['tta'] = TTA_COPIES if args.tta else None
    given = {name: value for name, value in settings.items() if value is not None}
    predictor = Predictor(args.checkpoint, args.device, **given)
    print(predictor.runs_on, flush=True)
    passed = ('paint', 'unit', 'up', 'without', 'split_classes', 'keep_labels', 'keep_corrections')
    options = {name: getattr(args, name) for name in passed}
    report = label_scenes(predictor, args.scenes, args.out, not args.no_pictures, **options)
    print_outcomes(report.notes, report.failed)
    print(f'{args.out}: {len(report.labelled)} scenes labelled, {len(report.failed)} failed')
    if report.ranking:
        print(f'Worth labelling next (all are in {args.out / "ranking.json"}):')
        print('  confidence  disagreement  scene')
    for rank in report.ranking[:_LISTED]:
        disagreement = '-' if rank.disagreement is None else f'{rank.disagreement:.1%}'
        remark = ' (has labels)' if rank.has_labels else ''
        print(f'{rank.confidence:12.1%}{disagreement:>14}  {rank.scene}{remark}')
    return 1 if report.failed else 0
