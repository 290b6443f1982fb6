"""Click labels in the browser, and watch them spread."""

import argparse
import threading
import webbrowser
from pathlib import Path
from typing import TYPE_CHECKING

from pdnet.cli.prepare import print_outcomes
from pdnet.errors import InputError

if TYPE_CHECKING:
    from pdnet.page.page import Page


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        'path',
        type=Path,
        metavar='ROOT_OR_CLOUD',
        help='a scene folder or one of its scenes; or a cloud or capture, which is copied into one',
    )
    parser.add_argument(
        '--root', type=Path, help='the scene folder for a cloud (default: NAME_pdnet, beside it)'
    )
    parser.add_argument('--out', type=Path, metavar='DIR', help='for Export (default: ROOT/labels)')
    parser.add_argument('--unit', help='of a cloud that declares none: m, cm, mm, ft and so on')
    parser.add_argument('--up', help='its up direction: z, y, x, or such as --up=-y')
    parser.add_argument('--device', help='such as cpu or cuda:1 (default: the GPU, if any)')
    parser.add_argument('--port', type=int, default=8080, help='default: 8080, or the next free')
    parser.add_argument('--no-browser', action='store_true', help='only print the address')


def run(args: argparse.Namespace) -> None:
    page = start(args)
    print(f'Clicks are saved in {page.session.root}.')
    print(f'Open {page.url} in a browser. Ctrl-C stops.', flush=True)
    try:
        if not args.no_browser:
            # A browser that runs in the terminal returns only when it is closed.
            threading.Thread(target=webbrowser.open, args=[page.url], daemon=True).start()
        page.server.sleep_forever()
    finally:
        page.close()


def start(args: argparse.Namespace) -> 'Page':
    from pdnet.compat.torch import keep_freed_memory
    from pdnet.page.page import Page

    keep_freed_memory()
    root, scene = _root_of(args)
    return Page(root, scene, args.out or root / 'labels', args.port, args.device)


def _root_of(args: argparse.Namespace) -> tuple[Path, str | None]:
    """And the scene to show first."""
    from pdnet.apis import prepare_scans

    path = args.path.absolute()
    path = path.parent if path.name == 'scenes' and (path.parent / 'classes.txt').exists() else path
    scene = path.parent if path.is_file() and path.stem.lower() == 'points' else path
    inside = scene.parent.name == 'scenes' and (scene.parents[1] / 'classes.txt').is_file()
    if not path.exists():
        raise InputError(f'{args.path}: no such file or folder')
    if (path / 'scenes').is_dir() or (inside and scene.is_dir()):
        if args.root or args.unit or args.up:
            raise InputError('--root, --unit and --up go with a cloud; a root has its meta.json')
        return (scene.parents[1], scene.name) if inside else (path, None)
    path = path.resolve()
    root = args.root or path.with_name(f'{path.stem if path.is_file() else path.name}_pdnet')
    report = prepare_scans(path, root, unit=args.unit, up=args.up)
    scenes = [*report.written, *report.kept]
    if not scenes:
        raise InputError('\n'.join(report.failed.values()) or f'{args.path} holds no scan')
    print_outcomes(report.notes, report.failed)
    return root, scenes[0]
