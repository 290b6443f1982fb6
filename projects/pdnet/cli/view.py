"""Show a scene with its cameras and prediction in the browser."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pdnet.visualization.viewer import Viewer


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('scene', type=Path, metavar='SCENE', help="a scene's folder or a cloud")
    parser.add_argument('--pred', type=Path, metavar='DIR', help='the --out of `pdnet predict`')
    parser.add_argument(
        '--host',
        default='127.0.0.1',
        help='default: %(default)s, this machine only; whoever reaches the address sees the scene',
    )
    parser.add_argument('--port', type=int, default=8080, help='default: 8080, or the next free')


def run(args: argparse.Namespace) -> None:
    server = start(args).server
    print(f'Open http://{args.host}:{server.get_port()} in a browser. Ctrl-C stops.', flush=True)
    server.sleep_forever()


def start(args: argparse.Namespace) -> 'Viewer':
    from pdnet.apis.outputs import read_prediction, reading_of
    from pdnet.errors import InputError
    from pdnet.scenes import Classes, Scene
    from pdnet.visualization.viewer import Viewer

    scene, address = Scene(args.scene), dict(host=args.host, port=args.port)
    if (scene.path / 'scenes').is_dir():
        raise InputError(f'{args.scene} is a root; name one of the folders in its scenes/')
    if args.pred is None:
        known = scene.sources.classes
        return Viewer(scene, () if known == Classes.numbered() else known.names, **address)
    scene = Scene(args.scene, reading=reading_of(args.pred / scene.id))
    classes, result = read_prediction(args.pred / scene.id, scene)
    return Viewer(scene, classes, result.labels, result.confidence, result.frames, **address)
