"""One job a scene, over several processes, with a progress bar."""

import os
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from multiprocessing import get_context
from typing import TypeVar

from tqdm import tqdm

from pdnet.errors import InputError

Result = TypeVar('Result')


def usable_cores() -> int:
    """The cores that this process may run on, which on a cluster is fewer than the machine has."""
    if hasattr(os, 'sched_getaffinity'):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def run_jobs(jobs: Mapping[str, Callable[[], Result]], workers: int) -> dict[str, Result]:
    """Run picklable jobs, and return their results under the same ids, in the same order."""
    finished = _finish(jobs, min(workers, len(jobs)))
    results = dict(iter(tqdm(finished, total=len(jobs), unit='scene', disable=None)))
    return {scene_id: results[scene_id] for scene_id in jobs}


def _finish(jobs: Mapping[str, Callable[[], Result]], workers: int) -> Iterator[tuple[str, Result]]:
    if workers <= 1:
        yield from ((scene_id, job()) for scene_id, job in jobs.items())
        return
    pool = ProcessPoolExecutor(workers, get_context('spawn'))
    try:
        ids = {pool.submit(job): scene_id for scene_id, job in jobs.items()}
        yield from ((ids[future], future.result()) for future in as_completed(ids))
    except BrokenProcessPool as error:
        raise InputError('a worker process was killed; run again with fewer --workers') from error
    finally:
        pool.shutdown(cancel_futures=True)
