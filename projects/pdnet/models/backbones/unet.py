"""The paper's 2D branch: BPNet's U-Net on an mmseg encoder."""

from collections.abc import Generator, Sequence
from typing import ClassVar

import torch
from mmdet3d.registry import MODELS
from mmseg.models.backbones import ResNet
from torch import Tensor, nn

from pdnet.models.layers import ConvNormAct, FusedBasicBlock, norm_act, residual_blocks, resize
from pdnet.models.pretrained import EncoderBranch


@MODELS.register_module()
class FusedResNet(ResNet):
    """mmseg's ResNet-18 or -34, with the same weights and result, on fused normalisation."""

    arch_settings: ClassVar = {
        18: (FusedBasicBlock, (2, 2, 2, 2)),
        34: (FusedBasicBlock, (3, 4, 6, 3)),
    }

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        maps = [
            self.maxpool(self.stem(x) if self.deep_stem else norm_act(self.conv1(x), self.norm1))
        ]
        for name in self.res_layers:
            maps.append(getattr(self, name)(maps[-1]))
        return tuple(maps[index + 1] for index in self.out_indices)


@MODELS.register_module()
class ImageUNet(EncoderBranch):
    """Decodes an encoder's four maps to stride 4, with a fusion site at each of the four strides.

    Args:
        encoder: Config of a backbone that returns maps at strides 4, 8, 16 and 32.
        pretrained: The encoder's weights: a Hugging Face repository or a local file. None starts at
            random.
        encoder_channels: The widths of its maps.
        channels: The decoder's widths at strides 16, 8 and 4.
        blocks: Its number of residual blocks at each of those.
    """

    def __init__(
        self,
        encoder: dict,
        pretrained: str | None,
        encoder_channels: Sequence[int] = (64, 128, 256, 512),
        channels: Sequence[int] = (256, 128, 96),
        blocks: Sequence[int] = (3, 6, 4),
    ) -> None:
        super().__init__(encoder, pretrained)
        widths = [encoder_channels[-1], *channels]
        self.reduce = nn.ModuleList(map(ConvNormAct, widths, channels, [3] * len(channels)))
        self.stages = nn.ModuleList(
            residual_blocks(width + skip, width, count)
            for width, skip, count in zip(channels, encoder_channels[-2::-1], blocks, strict=True)
        )
        self.sites = list(zip((32, 16, 8, 4), widths, strict=True))
        self.out_channels = channels[-1]

    def run(self, images: Tensor) -> Generator[Tensor, Tensor, Tensor]:
        *skips, x = self.encoder(images)
        x = yield x
        for reduce, stage, skip in zip(self.reduce, self.stages, reversed(skips), strict=True):
            x = reduce(resize(x, skip.shape[2:], align_corners=True))
            x = yield stage(torch.cat([x, skip], dim=1))
        return x
