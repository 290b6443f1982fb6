"""MinkUNet (Choy et al., CVPR 2019). The defaults are MinkUNet18A."""

from collections.abc import Generator, Sequence
from typing import Any

import torch
from mmdet3d.registry import MODELS
from torch import Tensor, nn

from pdnet import sparse
from pdnet.errors import InputError
from pdnet.models.backbones.backend import choose_backend
from pdnet.models.backbones.passes import Pass
from pdnet.sparse import Capacity, Level, Pyramid, batch_norm_act


class ResidualBlock(nn.Module):
    """Two 3x3x3 convolutions around a shortcut, which is projected if the width changes."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.conv1 = sparse.SubmanifoldConv(in_channels, out_channels)
        self.norm1 = nn.BatchNorm1d(out_channels)
        self.conv2 = sparse.SubmanifoldConv(out_channels, out_channels)
        self.norm2 = nn.BatchNorm1d(out_channels)
        self.shortcut = None
        if in_channels != out_channels:
            self.shortcut = sparse.SubmanifoldConv(in_channels, out_channels, kernel_size=1)
            self.shortcut_norm = nn.BatchNorm1d(out_channels)

    def forward(self, x: Tensor, level: Level) -> Tensor:
        y = batch_norm_act(self.conv1(x, level), self.norm1, level)
        if self.shortcut is not None:
            x = batch_norm_act(self.shortcut(x, level), self.shortcut_norm, level, relu=False)
        return batch_norm_act(self.conv2(y, level), self.norm2, level, residual=x)


class Stage(nn.Module):
    """A convolution that changes the level, then `depth` residual blocks."""

    def __init__(
        self, conv: sparse.SparseConv, skip_channels: int, out_channels: int, depth: int
    ) -> None:
        super().__init__()
        self.conv = conv
        self.norm = nn.BatchNorm1d(conv.out_channels)
        widths = [conv.out_channels + skip_channels] + [out_channels] * (depth - 1)
        self.blocks = nn.ModuleList(ResidualBlock(width, out_channels) for width in widths)

    def refine(self, x: Tensor, level: Level) -> Tensor:
        for block in self.blocks:
            x = block(x, level)
        return x


@MODELS.register_module(name='PDMinkUNet')
class MinkUNet(nn.Module):
    """A sparse U-Net that can pause, so that its features can be fused with another network's.

    Args:
        in_channels: The width of the voxel features.
        stem_channels: The width after the stem.
        stem_kernel: The stem's kernel size, 3 or 5.
        channels: The widths of the encoder's stages, then those of the decoder's.
        blocks: The number of residual blocks in each stage.
        fusion_sites: Where `run` pauses. At level I, 'encI' follows the encoder's stage ('enc0'
            the stem), 'upI' the transposed convolution, and 'decI' the decoder's blocks.
        backend: 'auto', 'torch', 'triton' or 'spconv'. Checkpoints do not depend on it.
        batch_first: As in mmdetection3d's preprocessor: whether the coordinates given to
            `forward` are (scene, x, y, z) rather than (x, y, z, scene).

    Attributes:
        sites: The level and width of each fusion site, in the order that `run` reaches them.
    """

    def __init__(
        self,
        in_channels: int = 3,
        stem_channels: int = 32,
        stem_kernel: int = 5,
        channels: Sequence[int] = (32, 64, 128, 256, 128, 128, 96, 96),
        blocks: Sequence[int] = (2,) * 8,
        fusion_sites: Sequence[str] = ('enc4', 'up3', 'up2', 'up1'),
        backend: str = 'auto',
        batch_first: bool = True,
    ) -> None:
        super().__init__()
        if not channels or len(channels) % 2 or len(blocks) != len(channels) or min(blocks) < 1:
            raise InputError(
                'MinkUNet needs as many decoder as encoder stages, each with a width and at least '
                f'one block, but has channels={channels} and blocks={blocks}.'
            )
        self.backend, self.batch_first = backend, batch_first
        self.out_channels = channels[-1]

        self.stem = sparse.SubmanifoldConv(in_channels, stem_channels, stem_kernel)
        self.stem_norm = nn.BatchNorm1d(stem_channels)
        top = len(channels) // 2
        widths = [stem_channels, *channels]
        sites = {'enc0': (0, stem_channels)}
        encoder, decoder = [], []
        for i, (width, out, depth) in enumerate(zip(widths, channels, blocks, strict=False)):
            if i < top:
                encoder.append(Stage(sparse.StridedConv(width, width), 0, out, depth))
                sites[f'enc{i + 1}'] = (i + 1, out)
            else:
                level = 2 * top - 1 - i
                decoder.append(Stage(sparse.TransposedConv(width, out), widths[level], out, depth))
                sites[f'up{level}'] = sites[f'dec{level}'] = (level, out)
        self.encoder, self.decoder = nn.ModuleList(encoder), nn.ModuleList(decoder)

        if unknown := [name for name in fusion_sites if name not in sites]:
            raise InputError(f'Unknown fusion sites {unknown}. This MinkUNet has {list(sites)}.')
        self.fusion_sites = tuple(name for name in sites if name in fusion_sites)
        self.sites = [sites[name] for name in self.fusion_sites]

    def build_pyramid(self, coords: Tensor, capacity: Capacity | None = None) -> Pyramid:
        """The tables that `run` needs for (M, 4) voxels of scene, x, y, z."""
        depth, backend = len(self.encoder) + 1, choose_backend(self.backend, coords.device)
        return sparse.build_pyramid(coords, depth, self.stem.kernel_size, backend, capacity)

    def run(self, features: Tensor, pyramid: Pyramid) -> Generator[Tensor, Tensor, Tensor]:
        """Yield the features at each fusion site, and go on with those that are sent back.

        Takes (rows, in_channels) features and returns (rows, out_channels), both at level 0.
        """
        levels = pyramid.levels
        x = batch_norm_act(self.stem(features, levels[0]), self.stem_norm, levels[0])
        x = yield from self._site('enc0', x)
        skips = []
        stage: Any  # a ModuleList forgets its modules' type
        for i, stage in enumerate(self.encoder, 1):
            skips.append(x)
            x = batch_norm_act(stage.conv(x, levels[i - 1]), stage.norm, levels[i])
            x = yield from self._site(f'enc{i}', stage.refine(x, levels[i]))
        for i, stage in zip(reversed(range(len(skips))), self.decoder, strict=True):
            x = batch_norm_act(stage.conv(x, levels[i + 1], levels[i]), stage.norm, levels[i])
            x = yield from self._site(f'up{i}', x)
            x = torch.cat([x, skips.pop()], 1)
            x = yield from self._site(f'dec{i}', stage.refine(x, levels[i]))
        return x

    def run_alone(self, features: Tensor, pyramid: Pyramid) -> Tensor:
        """`run` with no fusion."""
        return Pass(self.run(features, pyramid)).finish()

    def forward(self, features: Tensor, coors: Tensor) -> Tensor:
        """Map (M, in_channels) to (M, out_channels), as mmdetection3d's voxel backbones do."""
        scene, other = coors[:, 0], coors[:, -1]
        if not self.batch_first:
            scene, other, coors = other, scene, coors.roll(1, 1)
        if _looks_like_scenes(other) and scene.max() > other.max():
            raise InputError(
                f'The backbone has batch_first={self.batch_first}, but the scene number seems to '
                'be at the other end of the coordinates. Give it the same batch_first as the '
                'data preprocessor.'
            )
        return self.run_alone(features, self.build_pyramid(coors))

    def _site(self, name: str, x: Tensor) -> Generator[Tensor, Tensor, Tensor]:
        return (yield x) if name in self.fusion_sites else x


def _looks_like_scenes(column: Tensor) -> bool:
    """Whether a column counts up from zero, as the scene numbers of a collated batch do."""
    steps = column.diff()
    return len(column) > 0 and bool((column[0] == 0) & ((steps == 0) | (steps == 1)).all())
