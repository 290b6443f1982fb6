"""Progress that shows in a terminal and in a log file alike."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar('Item')

_QUIET_SECONDS = 5.0


def progress(
    items: Sequence[Item], unit: str, name: Callable[[Item], str] | None = None
) -> Iterator[Item]:
    """Yield `items` under a bar or, where stderr is piped, with a line every few seconds.

    Items without a `name` are steps of something larger, and show only once they take long.
    """
    if sys.stderr.isatty():
        yield from tqdm(items, unit=unit, leave=False, delay=0 if name else _QUIET_SECONDS)
        return
    due = time.monotonic() + (0 if name else _QUIET_SECONDS)
    for number, item in enumerate(items, 1):
        if time.monotonic() >= due or (name and number == len(items)):
            due, suffix = time.monotonic() + _QUIET_SECONDS, f': {name(item)}' if name else ''
            print(f'{unit} {number}/{len(items)}{suffix}', file=sys.stderr, flush=True)
        yield item


@contextmanager
def show_progress(unit: str) -> Iterator[Callable[[str, int, int], None]]:
    """As `progress`, for work that reports a name, what is done, and a total that may change."""
    due = time.monotonic() + _QUIET_SECONDS
    with tqdm(unit=unit, leave=False, delay=_QUIET_SECONDS, disable=None) as bar:

        def show(name: str, done: int, total: int) -> None:
            nonlocal due
            if not bar.disable:
                bar.desc, bar.total = name, total
                bar.update(done - bar.n)
            elif time.monotonic() >= due:
                due = time.monotonic() + _QUIET_SECONDS
                print(f'{unit} {done} of about {total}: {name}', file=sys.stderr, flush=True)

        yield show
