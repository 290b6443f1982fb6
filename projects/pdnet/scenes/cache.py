"""A disk cache for point tables that are slow to make. It lives outside the scene folder."""

import hashlib
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import numpy as np

from pdnet.errors import InputError
from pdnet.files import checksum, clear_leftovers, scratch

_FORMAT = 2  # raise it when a cached table would come out differently


def cached_table(
    owner: Path, sources: Sequence[Path], settings: object, build: Callable[[], np.ndarray]
) -> np.ndarray:
    """Return `build()`, memory-mapped from the cache while `sources` and `settings` are the same.

    One table is kept for each `owner`. Its name ends in its checksum, so a damaged one is built
    again. Where the cache cannot be written, it is built every time.
    """
    folder = cache_root() / _digest(owner.resolve())
    key = _digest((_FORMAT, settings, [(source.name, file_version(source)) for source in sources]))
    with suppress(OSError):
        for entry in folder.glob(f'{key}-*.npy'):
            if entry.stem == f'{key}-{_checksum(entry, file_version(entry))}':
                return np.asarray(np.load(entry, mmap_mode='r'))
    table = build()
    with suppress(OSError, InputError):
        clear_leftovers(folder)
        for stale in folder.glob('[!.]*'):
            stale.unlink()
        with scratch(folder / 'table.npy') as partial:
            np.save(partial, table)
            partial.replace(folder / f'{key}-{_checksum(partial, file_version(partial))}.npy')
    return table


def file_version(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


@lru_cache(maxsize=1 << 16)  # so that training reads an entry through once, and not at every step
def _checksum(path: Path, version: tuple[int, ...]) -> str:
    return checksum(path)


def cache_root() -> Path:
    shared = Path(os.environ.get('XDG_CACHE_HOME') or Path.home() / '.cache')
    return Path(os.environ.get('PDNET_CACHE') or shared / 'pdnet')


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:32]
