"""Augmentations that join two scenes of a batch. Links and pseudo labels follow them."""

import torch
from torch import Tensor

from pdnet.datasets.batch import SceneBatch


def voxel_grids(batch: SceneBatch) -> Tensor:
    """(N,) each point's voxel grid. Mixable scenes pair up and share one (Mix3D)."""
    partner = _partners([scene for scene in range(len(batch)) if batch.mixable[scene]])
    grids = batch.xyz.new_empty(len(batch.xyz), dtype=torch.long)
    for scene, rows in enumerate(grids.split(list(batch.point_counts))):
        rows.fill_(min(scene, partner.get(scene, scene)))
    return grids


def patch_swaps(batch: SceneBatch) -> Tensor | None:
    """(V, H, W) the view that each pixel trades places with (CutMix); None if none does.

    Views with a patch pair up, labelled and unlabelled ones apart, and swap the first one's patch.
    """
    if not any(batch.patches):
        return None
    views, first_unlabelled = len(batch.images), sum(batch.view_counts[: sum(batch.labelled)])
    swaps = torch.arange(views, device=batch.images.device)[:, None, None].repeat(
        batch.depth[:1].shape
    )
    for group in (range(first_unlabelled), range(first_unlabelled, views)):
        for view, other in _partners([view for view in group if batch.patches[view]]).items():
            left, top, right, bottom = batch.patches[min(view, other)]
            swaps[view, top:bottom, left:right] = other
    return swaps


def _partners(items: list[int]) -> dict[int, int]:
    """Pair the first with the last, and so on inwards."""
    return dict(zip(items, reversed(items), strict=True))
