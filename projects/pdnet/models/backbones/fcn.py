"""ProtoTransfer's 2D branch: an FCN decoder on an mmseg encoder."""

from collections.abc import Sequence

import torch
from mmdet3d.registry import MODELS
from torch import Tensor, nn

from pdnet.models.layers import ConvNormAct, resize
from pdnet.models.pretrained import EncoderBranch


@MODELS.register_module()
class ImageFCN(EncoderBranch):
    """Narrows each of an encoder's maps, resizes them all to stride 4 and concatenates them.

    Args:
        encoder: Config of a backbone that returns maps from stride 4 on.
        pretrained: The encoder's weights: a Hugging Face repository or a local file. None starts at
            random.
        encoder_channels: The widths of its maps.
        channels: The width that each is narrowed to.
    """

    stride = 4

    def __init__(
        self,
        encoder: dict,
        pretrained: str | None,
        encoder_channels: Sequence[int] = (64, 128, 256, 512),
        channels: int = 64,
    ) -> None:
        super().__init__(encoder, pretrained)
        self.reduce = nn.ModuleList(ConvNormAct(width, channels, 1) for width in encoder_channels)
        self.out_channels = channels * len(encoder_channels)

    def forward(self, images: Tensor) -> Tensor:
        maps = [reduce(x) for reduce, x in zip(self.reduce, self.encoder(images), strict=True)]
        return torch.cat([resize(x, maps[0].shape[2:]) for x in maps], dim=1)
