"""A disk cache for point tables that are slow to make. It lives outside the scene folder."""

import hashlib
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

_FORMAT = 1  # raise it when a cached table would come out differently


def cached_table(
    owner: Path, sources: Sequence[Path], build: Callable[[], np.ndarray]
) -> np.ndarray:
    """Return `build()`, memory-mapped from the cache while no file in `sources` has changed.

    One table is kept for each `owner`. Where the cache cannot be written, it is built every time.
    """
    statuses = [(source.name, source.stat()) for source in sources]
    version = [(name, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in statuses]
    folder = _cache_root() / _digest(owner.resolve())
    entry = folder / f'{_digest((_FORMAT, version))}.npy'
    with suppress(OSError, ValueError, EOFError):
        return np.asarray(np.load(entry, mmap_mode='r'))
    table = build()
    partial = entry.with_suffix(f'.{os.getpid()}')
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        for stale in folder.iterdir():
            if stale.stem != entry.stem:
                stale.unlink()
        try:
            with partial.open('wb') as stream:
                np.save(stream, table)
            partial.replace(entry)
        finally:
            partial.unlink(missing_ok=True)
    return table


def _cache_root() -> Path:
    shared = Path(os.environ.get('XDG_CACHE_HOME') or Path.home() / '.cache')
    return Path(os.environ.get('PDNET_CACHE') or shared / 'pdnet')


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:32]
