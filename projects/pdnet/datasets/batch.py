"""The flat batch that workers hand to the device."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from mmengine.registry import FUNCTIONS
from torch import Tensor

from pdnet.compat.torch import share_empty
from pdnet.geometry.cameras import crop, mirror
from pdnet.geometry.links import Cameras, Links, link_points
from pdnet.scenes import Scene
from pdnet.tree import map_tensors

_PER_POINT = ('xyz', 'colour', 'intensity', 'labels', 'shape')
_PER_VIEW = (
    'images',
    'depth',
    'projections',
    'has_depth',
    'image_jitter',
    'patches',
    'fused',
    'sight',
)
_PER_SCENE = (
    'point_counts',
    'view_counts',
    'labelled',
    'mixable',
    'motion',
    'colour_jitter',
    'places',
)


class Place:
    """Where a batch's points lie: in this scene, at the world coordinates `xyz + origin`."""

    def __init__(self, scene: Scene, origin: np.ndarray) -> None:
        self.scene, self.origin = scene, origin


@dataclass(frozen=True)
class PseudoLabels:
    """A teacher's labels for a batch's unlabelled scenes, or for all; `IGNORE` where it gives none.

    Soft targets have a row of K probabilities in the place of each label.
    """

    points: Tensor  # one for each of their points
    pixels: Tensor  # one for each cell of their views' label grids; if empty, `points` project
    amount: float = 1  # how many scenes' worth of the batch's points have no true label


@dataclass(frozen=True)
class SceneBatch:
    """Points and views of B scenes, scene after scene, with labelled scenes first.

    Augmentations of points and colours are affine maps that were drawn but not yet applied. The
    points therefore still match the projections, and a teacher can be shown the plain scenes.
    """

    xyz: Tensor  # (N, 3) float32
    colour: Tensor  # (N, 3) uint8
    intensity: Tensor  # (N,) float16
    labels: Tensor  # (N,) uint8

    images: Tensor  # (V, H, W, 3) uint8
    depth: Tensor  # (V, H, W) int16 that holds uint16 millimetres, which old torch lacks
    projections: Tensor  # (V, 3, 4)
    has_depth: tuple[bool, ...]  # (V,)
    image_jitter: Tensor  # (V, 3, 4) on colours in [0, 1]
    patches: tuple[tuple[int, ...], ...]  # (V,) left, top, right, bottom to swap, or nothing
    fused: tuple[bool, ...]  # (V,) takes part in fusion

    point_counts: tuple[int, ...]  # (B,)
    view_counts: tuple[int, ...]  # (B,)
    labelled: tuple[bool, ...]  # (B,)
    mixable: tuple[bool, ...]  # (B,) may share its voxel grid with another scene
    motion: Tensor  # (B, 3, 4) on xyz
    colour_jitter: Tensor  # (B, 3, 4) on colours in [0, 1]

    pseudo: PseudoLabels | None = None  # attached on the device, by a hook
    sight: Tensor | None = None  # (V, H, W) of the whole scene, for its parts; see `Cameras`
    shape: Tensor | None = None  # (N, 6) float16, from `LoadScan`
    places: tuple[Place, ...] | None = None  # (B,)

    def __len__(self) -> int:
        return len(self.point_counts)

    @classmethod
    def concatenate(cls, batches: Sequence['SceneBatch']) -> 'SceneBatch':
        """Join batches, in order."""
        joined: dict[str, Any] = {}
        for name in _PER_POINT + _PER_VIEW + _PER_SCENE:
            parts = [getattr(batch, name) for batch in batches]
            if parts[0] is not None:
                joined[name] = _join(parts) if isinstance(parts[0], Tensor) else sum(parts, ())
        return cls(**joined)

    def links(self, tolerance: float | None) -> Links:
        """`link_points` of the unaugmented points and the views."""
        metres = (self.depth.int() & 0xFFFF) / 1000
        views = Cameras(self.projections, metres, self.has_depth, self.sight)
        return link_points(self.xyz, views, self.point_counts, self.view_counts, tolerance)

    def scenes(self, start: int, stop: int) -> 'SceneBatch':
        """The scenes from `start` up to `stop`, without a copy."""
        points = slice(sum(self.point_counts[:start]), sum(self.point_counts[:stop]))
        views = slice(sum(self.view_counts[:start]), sum(self.view_counts[:stop]))
        return SceneBatch(
            **self._take(_PER_POINT, points),
            **self._take(_PER_VIEW, views),
            **self._take(_PER_SCENE, slice(start, stop)),
        )

    def points(self, rows: Tensor) -> 'SceneBatch':
        """A batch of one scene, with only the points at these indices."""
        return replace(self, point_counts=(len(rows),), **self._take(_PER_POINT, rows))

    def views(self, start: int, stop: int) -> 'SceneBatch':
        """A batch of one scene, with only its views from `start` up to `stop`."""
        kept = self._take(_PER_VIEW, slice(start, stop))
        return replace(self, view_counts=(len(kept['images']),), **kept)

    def some_views(self, rows: Sequence[int]) -> 'SceneBatch':
        """A batch of one scene, with only the views at these indices."""
        kept: dict[str, Any] = {
            name: field[list(rows)] if isinstance(field, Tensor) else tuple(field[i] for i in rows)
            for name, field in self._take(_PER_VIEW, slice(None)).items()
        }
        return replace(self, view_counts=(len(rows),), **kept)

    def unlabelled(self) -> 'SceneBatch':
        """The unlabelled scenes."""
        return self.scenes(sum(self.labelled), len(self))

    def without_views(self) -> 'SceneBatch':
        """The points alone."""
        return replace(self, view_counts=(0,) * len(self), **self._take(_PER_VIEW, slice(0)))

    def with_blank_view(self) -> 'SceneBatch':
        """A batch that had no views, with one that sees nothing, so that the 2D branch can run."""
        blank = map_tensors(lambda x: x.new_zeros(1, *x.shape[1:]), self._take(_PER_VIEW, slice(0)))
        blank.update(has_depth=(True,), patches=((),), fused=(True,))
        return replace(self, view_counts=(1, *self.view_counts[1:]), **blank)

    def mirrored(self) -> 'SceneBatch':
        """With every view flipped left to right."""
        return replace(
            self,
            images=self.images.flip(2),
            depth=self.depth.flip(2),
            sight=None if self.sight is None else self.sight.flip(2),
            projections=mirror(self.projections, self.images.shape[2]),
        )

    def cropped(self, box: tuple[int, int, int, int], size: tuple[int, int]) -> 'SceneBatch':
        """With every view cut to (left, top, right, bottom) and resized to (width, height)."""
        left, top, right, bottom = box
        images = self.images[:, top:bottom, left:right].permute(0, 3, 1, 2)
        rows = top + (torch.arange(size[1]) * 2 + 1) * (bottom - top) // (2 * size[1])
        columns = left + (torch.arange(size[0]) * 2 + 1) * (right - left) // (2 * size[0])
        return replace(
            self,
            images=F.interpolate(images, size[::-1], mode='bilinear').permute(0, 2, 3, 1),
            depth=self.depth[:, rows][:, :, columns],
            sight=None if self.sight is None else self.sight[:, rows][:, :, columns],
            projections=crop(self.projections, box, size),
        )

    def unmixed(self) -> 'SceneBatch':
        """Without the augmentations that are for a student alone."""
        views = len(self.images)
        alone = (False,) * len(self)
        return replace(self, mixable=alone, patches=((),) * views, fused=(True,) * views)

    def plain(self) -> 'SceneBatch':
        """Without motion or jitter."""
        eye = torch.eye(3, 4, device=self.xyz.device)
        return replace(
            self,
            motion=eye.expand_as(self.motion),
            colour_jitter=eye.expand_as(self.colour_jitter),
            image_jitter=eye.expand_as(self.image_jitter),
        )

    def pin_memory(self) -> 'SceneBatch':
        """Called by torch's DataLoader."""
        return map_tensors(Tensor.pin_memory, self)

    def _take(self, names: Sequence[str], rows: slice | Tensor) -> dict[str, Any]:
        return {name: field[rows] for name in names if (field := getattr(self, name)) is not None}


def _join(parts: list[Tensor]) -> Tensor:
    """`torch.cat`, straight into shared memory when a worker calls it."""
    out = parts[0].new_empty(sum(map(len, parts)), *parts[0].shape[1:])
    if torch.utils.data.get_worker_info() is not None and out.numel():
        share_empty(out)
    return torch.cat(parts, out=out)


@FUNCTIONS.register_module()
def collate_scenes(items: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Join a dataset's items into one flat batch and a list of data samples."""
    return dict(
        inputs=SceneBatch.concatenate([item['inputs'] for item in items]),
        data_samples=[item['data_samples'] for item in items],
    )
