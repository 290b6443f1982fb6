"""Where to stand virtual cameras, so that few views show a whole scan.

Cameras stand at eye height, as those did whose photos an encoder knows. Outdoors and around an
object they also look down from above. Of many that are tried, each one chosen adds the most.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from scipy import sparse

from pdnet.formats.images import Size
from pdnet.scenes.coverage import SHARP, Coverage, coverage
from pdnet.scenes.frames import Frame
from pdnet.scenes.scale import measure_plan
from pdnet.scenes.surface import Surface

_REGION = 256  # voxels across the parts that are planned in turn
_TRIED = 128  # cameras a region at random, and as many near the best for each of the spreads
_SPREADS = (0.2, 0.1, 0.05)  # of a camera's distance
_UNCLEAR = 0.15  # of the best view's clarity
_SATISFIED = 0.9  # of a probe's need, by one sharp view
_LEAST_GAIN = 0.08  # of the voxels that a sharp view has room for, which a view must add,
_LEAST_SHARE = 0.05  # or this share of a small scene

_EYE = (1.2, 2.0)  # metres
_EYE_VOXELS = (8, 100)  # a scan is no place to stand in if the eye is fewer or more above it
_STOREY = 2.3  # metres at least

Sightlines = np.ndarray
"""(V, 2, 3) each camera's place, and a point that it looks at."""


class Placer:
    """Places cameras region by region. `make` gives the frame of a pose, with images of `size`."""

    def __init__(self, surface: Surface, make: Callable[[np.ndarray], Frame], size: Size) -> None:
        self._surface, self._make, self._size = surface, make, size
        plan = surface.probes['xyz'][:, :2]
        self._corner, self._extent = plan.min(0), np.ptp(plan, axis=0) + surface.voxel_size
        self.region_of = self.region_at(plan)  # each probe's
        room = size[0] * size[1] / SHARP**2
        self._least = min(_LEAST_GAIN * room, _LEAST_SHARE * surface.voxels.sum())
        sharp_depth = make(np.eye(4)).intrinsics[0, 0] * surface.voxel_size / SHARP
        self._proposer = _Proposer(surface, sharp_depth)

    def region_at(self, xyz: np.ndarray) -> np.ndarray:
        """The squares of the plan that points lie in, numbered row by row."""
        counts = np.ceil(self._extent / (_REGION * self._surface.voxel_size))
        cells = np.floor((xyz[:, :2] - self._corner) / self._extent * counts).clip(0, counts - 1)
        return (cells @ (counts[1], 1)).astype(np.int32)

    def place(self, wanted: np.ndarray, hasty: bool = False) -> Iterator[Frame]:
        """Frames for probes that are each `wanted` from 0 to 1, or more for several views.

        A `hasty` search tries a quarter as many cameras.
        """
        need = np.tile(self._surface.voxels * wanted, 2).astype(np.float32)  # front, then back
        regions = np.unique(self.region_of[wanted > 0])
        return (frame for region in regions for frame in self._place(int(region), need, hasty))

    def _place(self, region: int, need: np.ndarray, hasty: bool) -> list[Frame]:
        count, spreads = (_TRIED // 2, _SPREADS[:1]) if hasty else (_TRIED, _SPREADS)
        probes, rng = np.flatnonzero(self.region_of == region), np.random.default_rng(region)
        demand = need.reshape(2, -1)[:, probes].max(0).astype(float)
        if demand.sum() < self._least:
            return []
        lines = self._proposer.facing(rng.choice(probes, count, p=demand / demand.sum()), rng)
        tried = self._cover(lines)
        for spread in spreads:
            if best := _greedy(tried, need.copy(), self._least):
                lines = np.concatenate([lines, nearby := _near(lines[best], count, spread, rng)])
                tried = Coverage.join([tried, self._cover(nearby)])
        return self._frames(lines[_greedy(tried, need, self._least)])

    def _cover(self, lines: Sightlines) -> Coverage:
        return coverage(self._surface, self._frames(lines), self._size)

    def _frames(self, lines: Sightlines) -> list[Frame]:
        return [self._make(pose) for pose in _poses(lines, self._surface.origin)]


def _greedy(tried: Coverage, need: np.ndarray, least: float) -> list[int]:
    """Choose cameras, and lower the `need`. A surface once seen is not wanted from behind."""
    signed, probes = tried.credit, len(need) // 2
    sides = signed.indices + probes * (signed.data < 0)
    credit = sparse.csr_array(
        (abs(signed.data), sides, signed.indptr), (signed.shape[0], len(need))
    )
    worth, chosen = tried.clarity * (tried.clarity >= _UNCLEAR * tried.clarity.max()), []
    while (eligible := ((gains := credit @ need) >= least) & (worth > 0)).any():
        chosen.append(best := int((gains * worth * eligible).argmax()))
        seen = slice(*credit.indptr[best : best + 2])
        shown = credit.data[seen] ** 0.5
        need[sides[seen]] *= 1 - _SATISFIED * shown
        need[(sides[seen] + probes) % len(need)] *= 1 - shown
        worth[best] = 0
    return chosen


class _Proposer:
    """Draws cameras that suit the kind of scan."""

    def __init__(self, surface: Surface, sharp_depth: float) -> None:
        self.xyz = surface.probes['xyz']
        self.height = surface.probes['height'][:, -1].astype(np.float32) * surface.voxel_size
        width, indoors = measure_plan(self.xyz)
        self.distance = min(sharp_depth, 2 * max(width, 8 * surface.voxel_size))
        stands = _EYE_VOXELS[0] <= np.mean(_EYE) / surface.voxel_size <= _EYE_VOXELS[1]
        self.standing_share = (1 if indoors else 0.5) if stands else 0
        level = abs(surface.probes['normal'][:, 2]) > 110
        self.floors = _floors(self.height, level) if indoors and stands else np.zeros(1)

    def facing(self, probes: np.ndarray, rng: np.random.Generator) -> Sightlines:
        target, height = self.xyz[probes].astype(float), self.height[probes]
        standing = rng.random(count := len(probes)) < self.standing_share
        distance = self.distance * np.exp(rng.uniform(np.where(standing, -1.5, -0.6), 0.2))
        pitch, yaw = np.radians(rng.uniform([20, 0], [80, 360], (count, 2))).T
        floor = self.floors[np.searchsorted(self.floors[1:], height)]
        to_eye = (floor + rng.uniform(*_EYE, count) - height).clip(-0.6 * distance, 0.7 * distance)
        rise = np.where(standing, to_eye, distance * np.sin(pitch))
        run = np.sqrt(distance**2 - rise**2)
        eye = target + np.column_stack([run * np.cos(yaw), run * np.sin(yaw), rise])
        return np.stack([eye, target], axis=1)


def _near(lines: Sightlines, count: int, spread: float, rng: np.random.Generator) -> Sightlines:
    lines = lines[np.arange(count) % len(lines)]
    length = np.linalg.norm(lines[:, 0] - lines[:, 1], axis=1)[:, None, None]
    return lines + spread * length * rng.normal(0, [[1, 1, 0.3], [0.6] * 3], lines.shape)


def _floors(height: np.ndarray, level: np.ndarray) -> np.ndarray:
    """The heights of a building's floors: wide level surfaces, with walls above them."""
    step, floors = 0.25, [0.0]
    bins = (height / step).clip(min=0).astype(int)
    areas, walls = np.bincount(bins, level), np.bincount(bins, ~level)
    for index in np.flatnonzero(areas > 0.25 * areas.max()):
        walled = walls[index + 5 : index + 7].sum() > 0.25 * walls[5:7].sum()
        if index * step >= floors[-1] + _STOREY and walled:
            floors.append((index + 0.5) * step)
    return np.array(floors)


def _poses(lines: Sightlines, origin: np.ndarray) -> Sequence[np.ndarray]:
    """Upright (4, 4) camera-to-world matrices."""
    forward = lines[:, 1] - lines[:, 0]
    right = np.cross(forward, (0, 0, 1))
    axes = np.stack([right, np.cross(forward, right), forward], axis=2)
    poses = np.tile(np.eye(4), (len(lines), 1, 1))
    poses[:, :3, :3] = axes / np.linalg.norm(axes, axis=1, keepdims=True)
    poses[:, :3, 3] = lines[:, 0] + origin
    return list(poses)
