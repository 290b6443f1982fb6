"""Measure `pdnet predict` on a synthetic building: its time and memory, or what tiling changes."""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from pdnet.sources.synthetic import write_building


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('checkpoint')
    parser.add_argument('--rooms', type=int, default=125)
    parser.add_argument('--points', type=int, default=160_000, help='in each room')
    parser.add_argument('--views', type=int, default=8, help='of each room, at 640x480')
    parser.add_argument('--no-depth', action='store_true')
    parser.add_argument('--compare', type=int, metavar='N', help='tiles of N points against none')
    args = parser.parse_args()
    with TemporaryDirectory() as root:
        sizes = args.rooms, args.points, args.views, (640, 480)
        scene = write_building(root, *sizes, depth=not args.no_depth)
        print(f'{args.rooms * args.points:,} points, {args.rooms * args.views:,} frames')
        if args.compare:
            compare(args.checkpoint, scene, args.compare)
        else:
            measure(args.checkpoint, scene, Path(root, 'out'))


def measure(checkpoint: str, scene: Path, out: Path) -> None:
    start = time.perf_counter()
    command = [sys.executable, '-m', 'pdnet', 'predict', checkpoint, scene, '--out', out]
    _, status, usage = os.wait4(subprocess.Popen(command).pid, 0)
    if status:
        sys.exit('predict failed')
    print(
        f'wall {time.perf_counter() - start:.0f} s, CPU {usage.ru_utime + usage.ru_stime:.0f} s, '
        f'peak memory {usage.ru_maxrss * 1024 / 1e9:.1f} GB'
    )


def compare(checkpoint: str, scene: Path, tile_points: int) -> None:
    from pdnet.apis import Predictor

    whole, tiled = (Predictor(checkpoint, tile_points=n)(scene) for n in (sys.maxsize, tile_points))
    pixels = [(whole.frames[name] == tiled.frames[name]).mean() for name in whole.frames]
    print(f'equal labels: {(whole.labels == tiled.labels).mean():.3%} of points')
    if pixels:
        print(f'equal labels: {sum(pixels) / len(pixels):.3%} of pixels')


if __name__ == '__main__':
    main()
