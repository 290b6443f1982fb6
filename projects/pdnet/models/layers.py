"""Layers on channels-last feature maps, which are rows of pixels just as voxels are rows."""

import torch
import torch.nn.functional as F
from mmseg.models.backbones.resnet import BasicBlock
from torch import Tensor, nn

from pdnet.sparse import batch_norm_act


def to_rows(x: Tensor) -> Tensor:
    """(V, C, h, w) to (V h w, C). Free for a channels-last map."""
    return x.permute(0, 2, 3, 1).flatten(0, 2)


def to_map(rows: Tensor, grid: tuple[int, ...]) -> Tensor:
    """(V h w, C) to a channels-last (V, C, h, w)."""
    return rows.unflatten(0, grid).permute(0, 3, 1, 2)


def resize(x: Tensor, size: tuple[int, ...], align_corners: bool = False) -> Tensor:
    """Bilinear resizing in the input's precision, where autocast would widen it to float32."""
    if x.shape[2:] == size:
        return x
    with torch.autocast(x.device.type, enabled=False):
        if x.is_cuda and x.requires_grad:
            return resize_by_products(x, size, align_corners)
        return F.interpolate(x, size, mode='bilinear', align_corners=align_corners)


def resize_by_products(x: Tensor, size: tuple[int, ...], align_corners: bool) -> Tensor:
    """`resize` as two matrix products, whose backward pass needs no atomic additions."""

    def weights(old: int, new: int) -> Tensor:
        eye = torch.eye(old, device=x.device)[None]
        return F.interpolate(eye, new, mode='linear', align_corners=align_corners)[0].T.to(x.dtype)

    (views, channels, height, width), rows = x.shape, x.permute(0, 2, 3, 1).flatten(0, 1)
    rows = torch.bmm(weights(width, size[1]).expand(len(rows), -1, -1), rows)
    rows = torch.bmm(weights(height, size[0]).expand(views, -1, -1), rows.view(views, height, -1))
    return rows.view(views, *size, channels).permute(0, 3, 1, 2)


def norm_act(
    x: Tensor, norm: nn.BatchNorm2d, residual: Tensor | None = None, relu: bool = True
) -> Tensor:
    """Normalise a map, add the residual and apply ReLU, in one pass where the device can."""
    skip = None if residual is None else to_rows(residual)
    rows = batch_norm_act(to_rows(x), norm, residual=skip, relu=relu)
    return to_map(rows, (len(x), *x.shape[2:]))


class ConvNormAct(nn.Module):
    """A padded convolution, batch normalisation and, by default, ReLU."""

    def __init__(
        self, in_channels: int, channels: int, kernel_size: int, stride: int = 1, relu: bool = True
    ) -> None:
        super().__init__()
        padding = kernel_size // 2
        self.conv = nn.Conv2d(in_channels, channels, kernel_size, stride, padding, bias=False)
        self.norm = nn.BatchNorm2d(channels)
        self.relu = relu

    def forward(self, x: Tensor) -> Tensor:
        return norm_act(self.conv(x), self.norm, relu=self.relu)


class FusedBasicBlock(BasicBlock):
    """mmseg's block, with the same weights and result, on fused normalisation."""

    def forward(self, x: Tensor) -> Tensor:
        shortcut = x if self.downsample is None else self.downsample(x)
        x = norm_act(self.conv1(x), self.norm1)
        return norm_act(self.conv2(x), self.norm2, shortcut)


def residual_blocks(in_channels: int, channels: int, count: int) -> nn.Sequential:
    """`count` basic blocks, of which the first changes the width."""
    shortcut = ConvNormAct(in_channels, channels, 1, relu=False)
    first = FusedBasicBlock(in_channels, channels, downsample=shortcut)
    return nn.Sequential(first, *(FusedBasicBlock(channels, channels) for _ in range(count - 1)))
