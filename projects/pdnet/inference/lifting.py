"""Image features, carried from any number of views onto the points that they see."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pdnet.compat.torch import sharing_threads
from pdnet.geometry.cameras import focal_lengths
from pdnet.geometry.links import Cameras, Links, link_points
from pdnet.inference.encoder import SIZE, encode
from pdnet.scenes import Frame, View
from pdnet.scenes.coverage import frusta
from pdnet.scenes.surface import Surface, boxes_inside

Item = TypeVar('Item')
Result = TypeVar('Result')

_SHARPEST = 14.0  # pixels across a voxel, beyond which a nearer view counts no more
_MOST_WORKERS = 4


def lift(
    frames: Iterable[tuple[Frame, float]],
    surface: Surface,
    xyz: np.ndarray,
    channels: int,
    device: torch.device,
) -> tuple[Tensor, Tensor]:
    """(N, C) float16 means of the features that points lie on, and (N,) whether any view saw them.

    Args:
        frames: Of `SIZE`, each with its weight. They are taken a few at a time.
        surface: What they show.
        xyz: (N, 3) points on it, of which near ones are mostly near in order too.
        channels: The encoder's are averaged in runs, to leave so many.
        device: Where the work is done.
    """
    points = _Runs(xyz, device)
    means = torch.zeros(len(xyz), channels, dtype=torch.half, device=device)
    totals = torch.zeros(len(xyz), device=device)

    def look(frame: tuple[Frame, float]) -> tuple[Tensor, Tensor, Tensor]:
        view = frame[0].read_view(SIZE, surface.origin)
        rows, links = points.seen_by(view, surface.voxel_size)
        if not len(rows):
            return rows, totals[:0], means[:0].float()
        features = F.adaptive_avg_pool1d(encode(view.image, device), channels)
        focal_length = float(focal_lengths(torch.from_numpy(view.projection)[None]))
        pixels = (focal_length * surface.voxel_size / links.depth).clamp(max=_SHARPEST)
        return rows, frame[1] * pixels, _sample(features, links)

    for rows, weight, values in _side_by_side(look, frames):
        totals[rows] += weight
        means[rows] = means[rows].float().lerp_(values, (weight / totals[rows])[:, None]).half()
    return means, totals > 0


class _Runs:
    """Points in runs with a box around each, so that a view's cost ignores the scan's size."""

    _LENGTH = 256

    def __init__(self, xyz: np.ndarray, device: torch.device) -> None:
        starts = np.arange(0, len(xyz), self._LENGTH)
        low, high = np.minimum.reduceat(xyz, starts), np.maximum.reduceat(xyz, starts)
        self._middle, self._half = (low + high) / 2, (high - low) / 2
        self._xyz = torch.from_numpy(xyz).to(device)

    def seen_by(self, view: View, voxel_size: float) -> tuple[Tensor, Links]:
        runs = boxes_inside(
            self._middle, self._half, frusta(view.projection[None], SIZE, voxel_size)
        )
        rows = runs[:, None] * self._LENGTH + range(self._LENGTH)
        near = torch.from_numpy(rows[rows < len(self._xyz)]).to(self._xyz.device)
        tensor, has_depth = self._xyz.new_tensor, view.depth is not None
        metres = np.zeros(SIZE[::-1]) if view.depth is None else view.depth / 1000
        sight = None if view.sight is None else tensor(view.sight)[None]
        cameras = Cameras(tensor(view.projection)[None], tensor(metres)[None], (has_depth,), sight)
        links = link_points(self._xyz[near], cameras, [len(near)], [1], max(voxel_size, 0.05))
        return near[links.point], links


def _sample(features: Tensor, links: Links) -> Tensor:
    """(P, C) bilinear samples."""
    height, width, _ = features.shape
    y, x = (
        ((at + 0.5) * cells / pixels - 0.5).clamp(0, cells - 1.001)
        for at, cells, pixels in ((links.row, height, SIZE[1]), (links.column, width, SIZE[0]))
    )
    corners = (y.long() * width + x.long())[:, None] + links.row.new_tensor(
        [0, 1, width, width + 1]
    )
    down, across = (torch.stack([1 - each.frac(), each.frac()], dim=1) for each in (y, x))
    weights = (down[:, :, None] * across[:, None]).flatten(1)
    return F.embedding_bag(corners, features.flatten(0, 1), per_sample_weights=weights, mode='sum')


def _side_by_side(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """In order. Drawing a view keeps one core busy, so whole views share the cores best."""
    count, remaining = min(torch.get_num_threads(), _MOST_WORKERS), iter(items)

    def finish(taken: Future[Item | None]) -> list[Result]:
        return [] if (item := taken.result()) is None else [work(item)]

    with sharing_threads(count, 1) as (workers, taker):

        def start() -> Future[list[Result]]:
            return workers.submit(finish, taker.submit(next, remaining, None))

        pending = deque(start() for _ in range(2 * count))
        while found := pending.popleft().result():
            pending.append(start())
            yield from found
