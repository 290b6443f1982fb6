"""Fusion that does the same in both directions."""

from collections.abc import Callable

from torch import Tensor, nn

from pdnet.geometry.pairs import Pairs
from pdnet.sparse import Level


class SymmetricFusion(nn.Module):
    """Fuses (M, C3) voxel features and (V h w, C2) pixel features at one site.

    `direction(own_channels, other_channels)` builds the module that updates one modality. It is
    called with both modalities' features, each pair's row in them, and the pairs' weights.
    """

    def __init__(
        self, direction: Callable[[int, int], nn.Module], channels_3d: int, channels_2d: int
    ) -> None:
        super().__init__()
        self.to_voxels = direction(channels_3d, channels_2d)
        self.to_pixels = direction(channels_2d, channels_3d)

    def forward(
        self, voxels: Tensor, pixels: Tensor, pairs: Pairs, level: Level
    ) -> tuple[Tensor, Tensor]:
        return (
            self.to_voxels(voxels, pixels, pairs.voxel, pairs.pixel, pairs.weight, level),
            self.to_pixels(pixels, voxels, pairs.pixel, pairs.voxel, pairs.weight),
        )
