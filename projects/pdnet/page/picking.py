"""From a pointer on the screen to points, and from a point to a place to see it from."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.spatial.transform import Rotation

_SLACK = 0.003, 0.012  # radians by which a ray may miss: at first, and if it then hits nothing
_BOX_SIDE = 5  # clicks


@dataclass(frozen=True)
class Camera:
    """As viser has it: x to the right, y down and z forward."""

    position: np.ndarray
    wxyz: np.ndarray
    fov: float  # vertical
    aspect: float

    def rays(self, screen: np.ndarray) -> np.ndarray:
        """(n, 3) directions through (n, 2) places on the screen, which runs from 0 to 1."""
        rays = np.column_stack([(screen - 0.5) * self._extent, np.ones(len(screen))])
        return rays @ self._axes.T

    def project(self, xyz: np.ndarray) -> np.ndarray:
        """(N, 2) places on the screen; NaN behind the camera."""
        seen = (xyz - self.position.astype(np.float32)) @ self._axes.astype(np.float32)
        return seen[:, :2] / np.where(seen[:, 2:] > 0, seen[:, 2:], np.nan) / self._extent + 0.5

    @property
    def _axes(self) -> np.ndarray:
        return Rotation.from_quat(np.roll(self.wxyz, -1)).as_matrix()

    @property
    def _extent(self) -> np.ndarray:
        return 2 * np.tan(self.fov / 2) * np.array([self.aspect, 1])


def hit(xyz: np.ndarray, size: float, origin: np.ndarray, direction: np.ndarray) -> int | None:
    """The point that a ray meets first, where each is drawn `size` wide."""
    ahead = direction / np.linalg.norm(direction)
    side = np.cross(ahead, np.eye(3)[abs(ahead).argmin()])
    side /= np.linalg.norm(side)
    axes = np.stack([ahead, side, np.cross(ahead, side)])
    depth, x, y = axes.astype(np.float32) @ xyz.T - (axes @ origin).astype(np.float32)[:, None]
    miss = np.sqrt(x * x + y * y)
    for slack in _SLACK:
        if len(rows := np.flatnonzero((depth > 0) & (miss < 0.7 * size + slack * depth))):
            front = rows[depth[rows] < depth[rows].min() * (1 + 3 * slack) + 2 * size]
            return int(front[miss[front].argmin()])
    return None


def in_box(
    xyz: np.ndarray, size: float, camera: Camera, low: np.ndarray, high: np.ndarray
) -> list[int]:
    """Points that are seen inside a box on the screen: those that a grid of clicks would hit."""
    screen = camera.project(xyz)
    rows = np.flatnonzero(((screen >= low) & (screen <= high)).all(1))
    steps = (np.arange(_BOX_SIDE) + 0.5) / _BOX_SIDE
    rays, inside = camera.rays(low + (high - low) * np.array([*product(steps, steps)])), xyz[rows]
    hits = (hit(inside, size, camera.position, ray) for ray in rays)
    return sorted({int(rows[each]) for each in hits if each is not None})


def viewpoint(
    xyz: np.ndarray, size: float, target: np.ndarray, distance: float, towards: np.ndarray
) -> np.ndarray:
    """A place at most `distance` from a point, with the clearest view of it.

    Of equally clear ones, it is the nearest to the direction `towards`.
    """
    offsets = xyz - target
    lengths = np.linalg.norm(offsets, axis=1)
    near = np.flatnonzero((lengths > 3 * size) & (lengths < distance))
    near = near[:: len(near) // 50_000 + 1]
    pitch, yaw = np.radians([*product((50, 25, 5, 75, -25, -60), range(0, 360, 30))]).T
    ways = np.column_stack(
        [np.cos(pitch) * np.cos(yaw), np.cos(pitch) * np.sin(yaw), np.sin(pitch)]
    )
    blocked = ways @ offsets[near].T > np.cos(np.radians(12)) * lengths[near]
    free = np.where(blocked, 0.9 * lengths[near], distance).min(1, initial=distance)
    liking = ways @ (towards / max(np.linalg.norm(towards), 1e-9)) - abs(pitch - np.radians(35))
    best = (free / distance + 0.1 * liking).argmax()
    return target + free[best] * ways[best]
