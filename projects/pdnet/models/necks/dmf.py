"""The dual-modal fusion module, Eq. 2 and 3."""

from collections.abc import Callable

import torch
from mmdet3d.registry import MODELS
from torch import Tensor, nn

from pdnet.geometry.pairs import Pairs, gather_rows
from pdnet.sparse import Level, batch_norm_act


class HeadAttention(nn.Module):
    """One direction of DMF: the other modality chooses among the heads of this one's values."""

    def __init__(self, channels: int, other_channels: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        width = channels // heads
        self.key = nn.Linear(channels, heads * width)
        self.value = nn.Linear(channels, heads * width)
        self.query = nn.Linear(other_channels, heads * width)
        self.expand = nn.Linear(width, channels, bias=False)
        self.merge = nn.Linear(2 * channels, channels, bias=False)
        self.norm = nn.BatchNorm1d(channels)

    def forward(
        self,
        own: Tensor,  # (R, C)
        other: Tensor,  # (S, C')
        own_row: Tensor,  # (P,)
        other_row: Tensor,  # (P,)
        mean_per_row: Callable[[Tensor], Tensor],
        level: Level | None = None,
    ) -> Tensor:
        keys = gather_rows(self.key(own), own_row)
        queries = gather_rows(self.query(other), other_row)
        scores = (keys * queries).unflatten(1, (self.heads, -1)).sum(2, dtype=keys.dtype)  # (P, H)
        # All pairs of a row share its values, so averaging their weights averages their features.
        weights = mean_per_row(scores.float().softmax(1))  # (R, H), zero without a pair
        values = self.value(own).unflatten(1, (self.heads, -1))
        attended = (weights.to(values.dtype)[:, :, None] * values).sum(1, dtype=values.dtype)
        merged = self.merge(torch.cat([self.expand(attended), own], dim=1))
        return batch_norm_act(merged, self.norm, level)


@MODELS.register_module()
class DualModalFusion(nn.Module):
    """Fuses (M, C3) voxel features and (V h w, C2) pixel features at one site.

    Keys, queries and values are `heads` heads of floor(C / heads) channels, and the softmax runs
    over the heads. A row with several pairs takes their mean, and one with none takes zeros.
    """

    def __init__(self, channels_3d: int, channels_2d: int, heads: int = 4) -> None:
        super().__init__()
        self.to_voxels = HeadAttention(channels_3d, channels_2d, heads)
        self.to_pixels = HeadAttention(channels_2d, channels_3d, heads)

    def forward(
        self, voxels: Tensor, pixels: Tensor, pairs: Pairs, level: Level
    ) -> tuple[Tensor, Tensor]:
        return (
            self.to_voxels(voxels, pixels, pairs.voxel, pairs.pixel, pairs.mean_per_voxel, level),
            self.to_pixels(pixels, voxels, pairs.pixel, pairs.voxel, pairs.mean_per_pixel),
        )
