"""Which points of a cloud some coordinates mean."""

from collections.abc import Sequence
from functools import cached_property
from unicodedata import normalize

import numpy as np
from scipy.spatial import KDTree

from pdnet.errors import InputError
from pdnet.formats.table import CHUNK
from pdnet.scenes.axes import Axes
from pdnet.scenes.classes import Classes
from pdnet.scenes.clicks import Click
from pdnet.scenes.cloud import Cloud
from pdnet.scenes.frames import some_names

_CELLS = 100  # along a cloud's longest side. Coordinates may miss their point by one
_FEW = 8


class Locator:
    """Needs no tree over the cloud, which for a large one would take longer than many searches."""

    def __init__(self, cloud: Cloud, axes: Axes) -> None:
        self.cloud, self.axes = cloud, axes
        self._found: dict[tuple[float, ...], int] = {}

    def coordinates(self, points: np.ndarray | Sequence[int]) -> np.ndarray:
        """(C, 3) those of these points in the cloud's file."""
        xyz = self.axes.undo(self.cloud.xyz[points] + self.cloud.origin)
        self._found.update(zip(map(tuple, xyz.tolist()), map(int, points), strict=True))
        return xyz

    def nearest(self, world: np.ndarray, within: float = np.inf) -> np.ndarray:
        """(C,) the usable point nearest to each place in metres with z up; -1 if none is near."""
        if not len(world):
            return np.empty(0, np.int64)
        low, side, cells = self._grid
        xyz, wanted = world - self.cloud.origin, np.zeros((_CELLS + 4,) * 3, bool)
        steps = np.tensordot(wanted.strides, np.mgrid[-1:2, -1:2, -1:2], 1).ravel()
        wanted.flat[np.unique(_cells(xyz, low, side))[:, None] + steps] = True
        wanted.flat[0] = False  # where the unusable points are
        rows = np.flatnonzero(wanted.ravel().take(cells))
        if len(xyz) <= _FEW and len(rows):  # near a scanner, these cells hold much of the cloud
            near = self.cloud.xyz[rows]
            offsets = (near - place for place in xyz.astype(np.float32))
            rows = rows[[np.einsum('ij,ij->i', each, each).argmin() for each in offsets]]
        tree = KDTree(self.cloud.xyz[rows], balanced_tree=False, compact_nodes=False)
        return np.append(rows, -1)[tree.query(xyz, distance_upper_bound=min(side, within))[1]]

    def points_of(self, clicks: Sequence[Click], where: object) -> np.ndarray:
        """(C,) each click's point."""
        if new := [click for click in clicks if click.xyz not in self._found]:
            places = [click.xyz for click in new]
            found = self.nearest(np.array(places).clip(-1e15, 1e15) @ self.axes.matrix.T)
            if (found < 0).any():
                click, example = new[found.argmin()], self.coordinates(self.cloud.sample(1))[0]
                raise InputError(
                    f'{_place(where, click)}: no point is near {_spelt(click.xyz)}. Clicks are in '
                    f"the coordinates of the cloud's file, which has {_spelt(example)}"
                )
            self._found.update(zip(places, found.tolist(), strict=True))
        return np.array([self._found[click.xyz] for click in clicks], np.int64)

    def resolve(
        self, clicks: Sequence[Click], classes: Classes, where: object
    ) -> tuple[np.ndarray, np.ndarray]:
        """The distinct points that are clicked, and their labels. The last click on one holds."""
        labels = labels_of(clicks, classes, where)
        last = dict(zip(self.points_of(clicks, where).tolist(), labels, strict=True))
        return np.array(list(last), np.int64), np.array(list(last.values()), np.uint8)

    @cached_property
    def _grid(self) -> tuple[np.ndarray, float, np.ndarray]:
        """Its corner, the side of a cell, and each point's cell."""
        xyz, usable = self.cloud.xyz, self.cloud.usable
        real = (xyz if usable is None else xyz[usable]).T
        low, high = (np.array([end(axis) for axis in real]) for end in (np.min, np.max))
        side = max(float((high - low).max()) / _CELLS, 1e-3)
        starts = range(0, len(xyz), CHUNK)
        cells = np.concatenate([_cells(xyz[start : start + CHUNK], low, side) for start in starts])
        return low, side, cells if usable is None else cells * usable


def labels_of(clicks: Sequence[Click], classes: Classes, where: object) -> list[int]:
    labels = {normalize('NFC', name): label for label, name in enumerate(classes.names)}
    for click in clicks:
        if click.name not in labels:
            raise InputError(
                f'{_place(where, click)}: the class {click.name!r} is not in classes.txt, which '
                f'has {some_names(classes.names, 12) or "none yet"}'
            )
    return [labels[click.name] for click in clicks]


def _cells(xyz: np.ndarray, low: np.ndarray, side: float) -> np.ndarray:
    with np.errstate(all='ignore'):
        x, y, z = ((xyz - low) / side + 1).clip(1, _CELLS + 2).astype(np.int32).T
    return (x * (_CELLS + 4) + y) * (_CELLS + 4) + z


def _place(where: object, click: Click) -> str:
    return f'{where}: line {click.line}' if click.line else str(where)


def _spelt(xyz: Sequence[float] | np.ndarray) -> str:
    return f'({", ".join(f"{value:.10g}" for value in xyz)})'
