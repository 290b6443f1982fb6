"""Image features, carried from any number of views onto the points that they see."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pdnet.geometry.cameras import focal_lengths
from pdnet.geometry.links import Cameras, Links, link_points
from pdnet.models.backbones.timm_branch import TimmEncoder
from pdnet.models.precision import autocast, resolve_precision
from pdnet.models.preprocessor import IMAGENET_MEAN, IMAGENET_STD
from pdnet.models.pretrained import read_weights
from pdnet.scenes import Frame, View
from pdnet.scenes.coverage import frusta
from pdnet.scenes.surface import Surface

SIZE = (448, 336)
ENCODER = 'vit_base_patch14_reg4_dinov2'

_SHARPEST = 14.0  # pixels across a voxel, beyond which a nearer view counts no more
_AHEAD = 2  # views that are read or drawn while another is encoded


@lru_cache(maxsize=1)
def load_encoder(device: torch.device) -> TimmEncoder:
    """DINOv2, from the hub or from the file that `PDNET_ENCODER` names."""
    source = os.environ.get('PDNET_ENCODER') or f'timm/{ENCODER}.lvd142m'
    weights = read_weights(source, 'the variable PDNET_ENCODER', optional=False)
    with torch.device('meta'):  # a random start would take seconds
        encoder = TimmEncoder(ENCODER, source, SIZE, frozen=True)
    encoder.adopt(weights)
    for module in encoder.modules():
        if isinstance(module, nn.Linear):
            module.to(resolve_precision('auto', device))
    return encoder.to(device).eval()


@torch.no_grad()
def encode(image: np.ndarray, device: torch.device) -> Tensor:
    """An (H, W, 3) uint8 image to (h, w, C) float32 features."""
    rgb = torch.from_numpy(image).to(device) / 255
    rgb = (rgb - rgb.new_tensor(IMAGENET_MEAN)) / rgb.new_tensor(IMAGENET_STD)
    encoder = load_encoder(device)
    with autocast('auto', device):
        return encoder.encode(rgb[None].permute(0, 3, 1, 2))[0].float()


def lift(
    frames: Iterable[tuple[Frame, float]],
    surface: Surface,
    xyz: np.ndarray,
    channels: int,
    device: torch.device,
) -> tuple[Tensor, Tensor]:
    """(N, C) float16 means of the features that points lie on, and (N,) whether any view saw them.

    Args:
        frames: Of `SIZE`, each with its weight. They are taken one at a time.
        surface: What they show.
        xyz: (N, 3) points on it, of which near ones are mostly near in order too.
        channels: The encoder's are averaged in runs, to leave so many.
        device: Where the work is done.
    """
    points = _Runs(xyz, device)
    means = torch.zeros(len(xyz), channels, dtype=torch.half, device=device)
    totals = torch.zeros(len(xyz), device=device)
    for view, worth in _read_ahead(frames, surface.origin):
        rows, links = points.seen_by(view, surface.voxel_size)
        if not len(rows):
            continue
        features = F.adaptive_avg_pool1d(encode(view.image, device), channels)
        focal_length = float(focal_lengths(torch.from_numpy(view.projection)[None]))
        weight = worth * (focal_length * surface.voxel_size / links.depth).clamp(max=_SHARPEST)
        totals[rows] += weight
        share = (weight / totals[rows])[:, None]
        means[rows] = means[rows].float().lerp_(_sample(features, links), share).half()
    return means, totals > 0


class _Runs:
    """Points in runs with a ball around each, so that a view's cost ignores the scan's size."""

    _LENGTH = 256

    def __init__(self, xyz: np.ndarray, device: torch.device) -> None:
        starts = np.arange(0, len(xyz), self._LENGTH)
        low, high = np.minimum.reduceat(xyz, starts), np.maximum.reduceat(xyz, starts)
        self._middle, self._half = (low + high) / 2, (high - low) / 2
        self._xyz = torch.from_numpy(xyz).to(device)

    def seen_by(self, view: View, voxel_size: float) -> tuple[Tensor, Links]:
        (planes,) = frusta(view.projection[None], SIZE, voxel_size)
        reached = self._middle @ planes[:, :3].T + self._half @ abs(planes[:, :3].T) + planes[:, 3]
        rows = np.flatnonzero((reached >= 0).all(1))[:, None] * self._LENGTH + range(self._LENGTH)
        near = torch.from_numpy(rows[rows < len(self._xyz)]).to(self._xyz.device)
        metres = np.zeros(SIZE[::-1]) if view.depth is None else view.depth / 1000
        projection, depth, sight = (
            None if each is None else self._xyz.new_tensor(each)[None]
            for each in (view.projection, metres, view.sight)
        )
        assert projection is not None
        assert depth is not None
        cameras = Cameras(projection, depth, (view.depth is not None,), sight)
        links = link_points(self._xyz[near], cameras, [len(near)], [1], max(voxel_size, 0.05))
        return near[links.point], links


def _sample(features: Tensor, links: Links) -> Tensor:
    """(P, C) bilinear samples. `grid_sample` is several times as slow with so many channels."""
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


def _read_ahead(
    frames: Iterable[tuple[Frame, float]], origin: np.ndarray
) -> Iterator[tuple[View, float]]:
    remaining = iter(frames)

    def read() -> tuple[View, float] | None:
        found = next(remaining, None)
        return found and (found[0].read_view(SIZE, origin), found[1])

    with ThreadPoolExecutor(1) as reader:
        pending: deque[Future] = deque(reader.submit(read) for _ in range(_AHEAD))
        while view := pending.popleft().result():
            pending.append(reader.submit(read))
            yield view
