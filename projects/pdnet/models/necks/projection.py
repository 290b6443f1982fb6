"""BPNet's bidirectional projection (Hu et al., CVPR 2021), which Table IV compares with DMF."""

import torch
from mmdet3d.registry import MODELS
from torch import Tensor, nn

from pdnet.geometry.pairs import Pairs, gather_rows
from pdnet.models.layers import ConvNormAct, to_map, to_rows
from pdnet.sparse import Level, SubmanifoldConv, batch_norm_act


class SparseConvNormAct(nn.Module):
    """A 3x3x3 convolution, batch normalisation and ReLU."""

    def __init__(self, in_channels: int, channels: int) -> None:
        super().__init__()
        self.conv = SubmanifoldConv(in_channels, channels)
        self.norm = nn.BatchNorm1d(channels)

    def forward(self, x: Tensor, level: Level) -> Tensor:
        return batch_norm_act(self.conv(x, level), self.norm, level)


@MODELS.register_module()
class BidirectionalProjection(nn.Module):
    """Fuses (M, C3) voxel features and (V h w, C2) pixel features at one site.

    Each modality's features are carried across the pairs, with zeros where there is none, and
    convolved together with the other's. BPNet concatenates a voxel's views, which ties its weights
    to their number and order. Here they are averaged.
    """

    def __init__(self, channels_3d: int, channels_2d: int) -> None:
        super().__init__()
        self.fuse_views = SparseConvNormAct(channels_2d, channels_2d)
        self.to_voxels = SparseConvNormAct(channels_2d, channels_3d)
        self.merge_voxels = SparseConvNormAct(2 * channels_3d, channels_3d)
        self.to_pixels = SparseConvNormAct(channels_3d, channels_2d)
        self.merge_pixels = ConvNormAct(2 * channels_2d, channels_2d, 3)

    def forward(
        self, voxels: Tensor, pixels: Tensor, pairs: Pairs, level: Level
    ) -> tuple[Tensor, Tensor]:
        lifted = pairs.mean_per_voxel(gather_rows(pixels, pairs.pixel)).to(voxels.dtype)
        lifted = self.to_voxels(self.fuse_views(lifted, level), level)
        projected = gather_rows(self.to_pixels(voxels, level), pairs.voxel)
        projected = pairs.mean_per_pixel(projected).to(pixels.dtype)
        return (
            self.merge_voxels(torch.cat([voxels, lifted], dim=1), level),
            to_rows(self.merge_pixels(to_map(torch.cat([pixels, projected], dim=1), pairs.grid))),
        )
