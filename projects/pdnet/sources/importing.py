"""What every importer shares: parallel work that can be resumed, and the root's lists."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, field
from multiprocessing import get_context
from pathlib import Path

from tqdm import tqdm

from pdnet.errors import InputError
from pdnet.scenes import read_ids, write_classes, write_split
from pdnet.scenes.scene import scene_ids
from pdnet.scenes.text import read_classes

DATA = Path(__file__).with_name('data')

Job = Callable[[], bool]  # writes one scene, or returns False if it is up to date; picklable


@dataclass
class Report:
    """What an import did."""

    written: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)  # finished by an earlier run
    failed: dict[str, str] = field(default_factory=dict)  # id: cause
    notes: list[str] = field(default_factory=list)


def import_scenes(
    root: Path,
    classes: Sequence[str],
    jobs: Mapping[str, Job],
    splits: Mapping[str, Sequence[str]],
    workers: int | None = None,
) -> Report:
    """Run one job a scene, then list in each split those of its scenes that are in `root`.

    A failed scene stops no other. `workers` defaults to the cores this process may use.
    """
    claim_root(root, classes)
    report = Report()
    outcomes = _run(jobs, min(workers or _usable_cores(), len(jobs)))
    for scene_id, outcome in tqdm(outcomes, total=len(jobs), unit='scene', disable=None):
        if isinstance(outcome, str):
            report.failed[scene_id] = outcome
        else:
            (report.written if outcome else report.kept).append(scene_id)
    _extend_splits(root, splits)
    return report


def claim_root(root: Path, classes: Sequence[str]) -> None:
    """Make `root` a scene folder with these classes, unless it is one with others."""
    path = root / 'classes.txt'
    if path.exists() and read_classes(path) != tuple(classes):
        raise InputError(
            f'{path}: lists other classes, so it belongs to other data; choose another root'
        )
    try:
        (root / 'scenes').mkdir(parents=True, exist_ok=True)
        write_classes(root, classes)
    except OSError as error:
        raise InputError(f'{root}: cannot write there: {error.strerror}') from error


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, 'sched_getaffinity') else os.cpu_count() or 1


def _attempt(job: Job) -> bool | str:
    try:
        return job()
    except (InputError, OSError) as error:
        return str(error)


def _run(jobs: Mapping[str, Job], workers: int) -> Iterator[tuple[str, bool | str]]:
    if workers <= 1:
        yield from ((scene_id, _attempt(job)) for scene_id, job in jobs.items())
        return
    pool = ProcessPoolExecutor(workers, get_context('spawn'))
    try:
        ids = {pool.submit(_attempt, job): scene_id for scene_id, job in jobs.items()}
        yield from ((ids[future], future.result()) for future in as_completed(ids))
    except BrokenProcessPool as error:
        raise InputError(
            'a worker was killed; run again, with fewer --workers, to continue'
        ) from error
    finally:
        pool.shutdown(cancel_futures=True)


def _extend_splits(root: Path, splits: Mapping[str, Sequence[str]]) -> None:
    """Add the scenes that no split lists yet. One that a user moved stays where it was put."""
    paths = {name: root / 'splits' / f'{name}.txt' for name in splits}
    listed = {name: read_ids(path) if path.exists() else [] for name, path in paths.items()}
    new = set(scene_ids(root)).difference(*listed.values())
    for name, ids in splits.items():
        if added := new.intersection(ids):
            write_split(root, name, sorted([*listed[name], *added]))
