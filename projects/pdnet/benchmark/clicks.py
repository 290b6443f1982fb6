"""Score and time the quick model with simulated clicks, beside its peers. ROOT is only read."""

import argparse
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from statistics import mean, median

import numpy as np

from pdnet.benchmark import protocols
from pdnet.benchmark.forest import Forest
from pdnet.benchmark.protocols import Clicks, Method, Quick, Result
from pdnet.errors import InputError
from pdnet.labelling.learner import Learner
from pdnet.labelling.scans import Scans
from pdnet.models.devices import choose_device
from pdnet.scenes import Scene, SceneFolder

Maker = Callable[[Sequence[Scene]], Method]

_BUDGETS = dict(correcting=(30, 100), unseen=(100, 300), asked=(300, 1000))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('protocol', choices=list(_BUDGETS))
    parser.add_argument('root', metavar='ROOT', help='a scene folder with labels')
    parser.add_argument('--split', default='test', help='the scenes to score (default: test)')
    parser.add_argument('--clicks', type=int, nargs='+', metavar='N', help='where to score')
    parser.add_argument('--round', type=int, help='clicks between fits (default: 10; asked: 25)')
    parser.add_argument('--seeds', type=int, default=3)
    parser.add_argument('--methods', nargs='+', help='of quick, forest and cgal (default: all)')
    parser.add_argument('--device', help='such as cpu or cuda:1 (default: the GPU, if any)')


def run(args: argparse.Namespace, peers: Mapping[str, Maker] | None = None) -> list[dict]:
    """Print each row as it finishes, and return them all."""
    folder = SceneFolder(args.root)
    if not (scored := folder.split(args.split)):
        raise InputError(f'{args.root} has no scenes in splits/{args.split}.txt')
    test = list(map(folder.scene, scored))
    train = [folder.scene(scene) for scene in folder.training_ids() if scene not in scored]
    if not train and args.protocol != 'correcting':
        raise InputError(f'{args.root} has no training scenes outside of {args.split}')
    makers: dict[str, Maker] = dict(quick=partial(_quick, len(folder.classes), args.device))
    if args.protocol != 'asked':  # the peers ask for nothing
        makers |= dict(forest=Forest, **(peers or {}))
    if unknown := set(args.methods or ()) - set(makers):
        raise InputError(f'there is no method {unknown.pop()} here; take {", ".join(makers)}')

    print('method  clicks   mIoU   mAcc  s for features, a scene  s to fit and label, a scene')
    rows = []
    for name in args.methods or makers:
        timed = _Timed(makers[name])
        by_budget = defaultdict(list)
        for budget, scores in _results(args, timed, train, test):
            by_budget[budget].append(scores)
        for budget, found in by_budget.items():
            row = {key: mean(each[key] for each in found) for key in ('mIoU', 'mAcc')}
            rows.append(dict(row, method=name, clicks=budget))
            print(
                f'{name:6}{budget:8}{row["mIoU"]:7.1f}{row["mAcc"]:7.1f}'
                f'{mean(timed.making):25.1f}{median(timed.labelling):29.2f}',
                flush=True,
            )
    return rows


def _results(
    args: argparse.Namespace, make: '_Timed', train: list[Scene], test: list[Scene]
) -> Iterator[Result]:
    budgets = sorted(args.clicks or _BUDGETS[args.protocol])
    rngs = [np.random.default_rng(seed) for seed in range(args.seeds)]
    if args.protocol == 'correcting':
        for scene in test:
            method = make([scene])
            for rng in rngs:
                yield from protocols.correcting(method, scene, budgets, args.round or 10, rng)
    elif args.protocol == 'unseen':
        method = make(train + test)
        for rng in rngs:
            yield from protocols.unseen(method, train, test, budgets, rng)
    else:  # nothing in it is left to a seed
        method = make(train + test)
        assert isinstance(make.made, Quick)
        yield from protocols.asked(make.made, method, train, test, budgets, args.round or 25)


def _quick(classes: int, device: str | None, scenes: Sequence[Scene]) -> Quick:
    scans = Scans({scene.id: scene for scene in scenes}, choose_device(device))
    for scene in scans.counting(list(scans.scenes)):
        scans[scene]
    return Quick(Learner(scans, classes))


class _Timed:
    """Makes a method, and notes the seconds that it takes a scene."""

    made: Method

    def __init__(self, make: Maker) -> None:
        self._make, self.making, self.labelling = make, list[float](), list[float]()

    def __call__(self, scenes: Sequence[Scene]) -> Method:
        start = time.perf_counter()
        self.made = self._make(scenes)
        self.making.append((time.perf_counter() - start) / len(scenes))
        return self._label

    def _label(self, clicks: Clicks, scenes: Sequence[str]) -> Iterator[np.ndarray]:
        start = time.perf_counter()
        labels: Iterable[np.ndarray] = list(self.made(clicks, scenes))
        self.labelling.append((time.perf_counter() - start) / len(scenes))
        return iter(labels)
