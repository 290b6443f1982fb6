"""Time `pdnet label` on a labelled scene, from the start of a process until new colours are sent.

The scene is only read. Its labels give the simulated clicks, and the model does not see them.
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

TIMED_CLICKS = 20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('scene', type=Path, metavar='ROOT/scenes/ID')
    parser.add_argument('--clicks', type=int, default=500, help='that are there already')
    parser.add_argument('--started', type=float, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.started:
        return serve(args.scene, args.started, args.clicks)
    with TemporaryDirectory() as folder:
        scene = clicked_copy(args.scene.absolute(), Path(folder, 'root'), args.clicks)
        for what, clicks in (('first labels', 0), ('opening it again', TIMED_CLICKS)):
            print(what, end=': ', flush=True)
            words = [scene, f'--started={time.time()}', f'--clicks={clicks}']
            env = os.environ | dict(PDNET_CACHE=str(Path(folder, 'cache')))
            child = subprocess.Popen([sys.executable, __file__, *words], env=env)
            _, status, usage = os.wait4(child.pid, 0)
            if status:
                sys.exit('it failed')
            cpu, peak = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9
            print(f'  CPU {cpu:.0f} s, peak memory {peak:.1f} GB', flush=True)


def clicked_copy(source: Path, root: Path, count: int) -> Path:
    import numpy as np

    from pdnet.apis import Session
    from pdnet.benchmark.protocols import truth_of
    from pdnet.scenes import IGNORE, Scene, write_split

    scene = shutil.copytree(source, root / 'scenes' / source.name)
    for name in {'classes.txt', 'meta.json'} & set(os.listdir(source.parents[1])):
        shutil.copy(source.parents[1] / name, root)
    write_split(root, 'labelled', [])
    session, truth = Session(root), truth_of(original := Scene(source))
    points = np.random.default_rng(0).choice(np.flatnonzero(truth != IGNORE), count)
    classes = session.classes
    xyz = session.locator(scene.name).coordinates(points)
    session.click(scene.name, xyz, [classes[label] for label in truth[points]])
    print(f'{len(truth):,} points, {len(original.frames)} photos, {count} clicks')
    return scene


def serve(scene: Path, started: float, clicks: int) -> None:
    from pdnet.cli import label

    label.add_arguments(parser := argparse.ArgumentParser())
    page = label.start(parser.parse_args([str(scene), '--port=0']))
    page.painted.wait()
    print(f'{time.time() - started:.1f} s')
    times = []
    for point in page.canvas.locator.cloud.sample(clicks):
        page.painted.clear()
        start = time.perf_counter()
        page.label(page.canvas, [int(point)], page.session.classes[0])
        page.painted.wait()
        times.append(time.perf_counter() - start)
    if times:
        print(f'  a click: {median(times):.2f} s in the median, {max(times):.2f} s at most')
    sys.stdout.flush()
    page.close()


if __name__ == '__main__':
    main()
