"""What a set of weights was trained on, and how those scenes are known again.

An id says little: other folders have a `hall` too, and a scan can be renamed. So a scene is known
by where its folder lies and by a sketch of its points, which new labels or a new order keep.
"""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from functools import cached_property
from hashlib import blake2b
from typing import Any
from unicodedata import normalize

import numpy as np

from pdnet.datasets.blocks import Blocks
from pdnet.datasets.hashing import hash_cells
from pdnet.errors import InputError
from pdnet.scenes import Scene
from pdnet.scenes.parallel import usable_cores

_CELL = 0.01  # metres, which a file's rounding seldom crosses
SKETCH_MARKS = 64
_SHARED_MARKS = 16  # which a part of about a quarter of a scan has
_SHARED_BY_NAMESAKES = 3
_CONTAINED = 0.75  # far above what two rooms with their floors at one height share
_CHUNK = 1 << 20  # points
_SCENES_PER_THREAD = 32


@dataclass(frozen=True)
class Trace:
    """What identifies a scene. An empty `place` or `sketch` is unknown."""

    id: str
    place: str = ''  # a hash of its folder's real path, which a published checkpoint must not show
    sketch: str = ''  # a mark for each of its occupied cells with the lowest hashes: a MinHash

    @classmethod
    def of(cls, scene: Scene) -> 'Trace':
        place = blake2b(os.fsencode(scene.path.resolve()), digest_size=8).hexdigest()
        try:
            sketch = _sketch(scene)
        except InputError:  # whatever goes on to use the scene reports that
            sketch = ''
        return cls(scene.id, place, sketch)

    @property
    def marks(self) -> np.ndarray:
        """The low halves of those hashes, in the order of the whole ones."""
        return np.frombuffer(bytes.fromhex(self.sketch), '<u4')

    def shares_points_with(self, other: 'Trace') -> bool:
        """Whether one is the other, or a cut or thinned copy of it, in the same coordinates."""
        shared, *places = np.intersect1d(self.marks, other.marks, return_indices=True)
        needed = _SHARED_BY_NAMESAKES if _name(self.id) == _name(other.id) else _SHARED_MARKS
        if len(shared) < needed:
            return self.sketch == other.sketch != ''
        # Up to the last shared mark, the smaller cloud has no cell that the larger one lacks.
        return len(shared) >= _CONTAINED * (1 + min(each.max() for each in places))

    def may_be(self, other: 'Trace') -> bool:
        """Whether the two are one scene. Where the points cannot tell, the id does."""
        if self.place and self.place == other.place:
            return True
        if self.sketch and other.sketch:
            return self.shares_points_with(other)
        return _name(self.id) == _name(other.id)


@dataclass(frozen=True)
class Use:
    """How a scene was trained on: without labels, with all, or with those outside of `blocks`."""

    labelled: bool
    blocks: Blocks | None = None


@dataclass(frozen=True)
class History:
    """The training scenes of a run and of the runs that it started from."""

    uses: tuple[tuple[Trace, Use], ...] = ()
    val: tuple[str, ...] = ()  # the ids of the scenes that the last run set aside to validate

    @classmethod
    def from_plain(cls, scenes: Iterable[Mapping[str, Any]], val: Iterable[str]) -> 'History':
        uses = []
        for each in scenes:
            held = each['blocks']
            blocks = held and Blocks(held['side'], tuple(map(tuple, held['cells'])))
            trace = Trace(each['id'], each['place'], each['sketch'])
            uses.append((trace, Use(each['labelled'], blocks)))
        return cls(tuple(uses), tuple(val))

    def to_plain(self) -> list[dict[str, Any]]:
        return [asdict(trace) | asdict(use) for trace, use in self.uses]

    def then(self, uses: Iterable[tuple[Trace, Use]], val: Iterable[str] = ()) -> 'History':
        """With a later run."""
        return History(tuple(dict.fromkeys([*self.uses, *uses])), tuple(val))

    def use_of(self, scene: Scene) -> Use | None:
        """The most that any run made of a scene; None if none saw it."""
        if not self.uses:
            return None
        trace = Trace.of(scene)
        found = [(old, use) for old, use in self._candidates(trace) if old.may_be(trace)]
        # Blocks mean nothing once a scan has moved.
        held = {
            use.blocks if old.shares_points_with(trace) else None
            for old, use in found
            if use.labelled
        }
        return Use(bool(held), held.pop() if len(held) == 1 else None) if found else None

    def __deepcopy__(self, memo: dict) -> 'History':
        return self  # mmengine copies a loader's config, and this never changes

    def _candidates(self, trace: Trace) -> list[tuple[Trace, Use]]:
        """Those worth comparing, found without going through them all."""
        (marks, owners), own = self._by_mark, trace.marks
        spans = map(slice, marks.searchsorted(own), marks.searchsorted(own, 'right'))
        counts = np.bincount(np.concatenate([owners[:0], *(owners[span] for span in spans)]))
        rows = np.flatnonzero(counts >= min(_SHARED_MARKS, len(own))).tolist()
        rows += self._by_key[_name(trace.id)] + self._by_key[trace.place]
        return [self.uses[row] for row in set(rows)]

    @cached_property
    def _by_mark(self) -> tuple[np.ndarray, np.ndarray]:
        """All marks in order, and the row of `uses` that each is from."""
        each = [trace.marks for trace, _ in self.uses]
        marks, owners = np.concatenate(each), np.repeat(range(len(each)), list(map(len, each)))
        order = marks.argsort()
        return marks[order], owners[order]

    @cached_property
    def _by_key(self) -> dict[str, list[int]]:
        rows = defaultdict(list)
        for row, (trace, _) in enumerate(self.uses):
            rows[_name(trace.id)].append(row)
            rows[trace.place].append(row)
        return rows


def trace_all(scenes: Sequence[Scene]) -> list[Trace]:
    """Many scenes, which tend to be small, are read on several threads."""
    with ThreadPoolExecutor(min(usable_cores(), 1 + len(scenes) // _SCENES_PER_THREAD)) as pool:
        return list(pool.map(Trace.of, scenes))


def _sketch(scene: Scene) -> str:
    cloud = scene.read_cloud(labels=False)
    lowest = np.empty(0, np.uint64)
    for start in range(0, len(cloud), _CHUNK):
        xyz = cloud.xyz[start : start + _CHUNK]
        xyz = xyz if cloud.usable is None else xyz[cloud.usable[start : start + _CHUNK]]
        world = (xyz[:, axis].astype(float) + cloud.origin[axis] for axis in range(3))
        # The odd offset keeps values that were rounded to millimetres off the cells' borders.
        hashes = hash_cells(np.floor(axis / _CELL + 0.537) for axis in world)
        if len(hashes) > (few := SKETCH_MARKS**2):
            hashes = np.partition(hashes, few)[:few]
        lowest = np.union1d(lowest, hashes)[:SKETCH_MARKS]
    return lowest.astype('<u4').tobytes().hex()


def _name(scene_id: str) -> str:
    return normalize('NFC', scene_id)
