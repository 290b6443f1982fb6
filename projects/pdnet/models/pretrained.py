"""Pretrained weights, from the Hugging Face hub or a local file."""

from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from mmdet3d.registry import MODELS
from safetensors.torch import load_file
from torch import Tensor, nn

from pdnet.errors import InputError


def read_weights(source: str, key: str, optional: bool = True) -> dict[str, Tensor]:
    """The state dict in a .safetensors, .pth or .pt file, or in the hub repository of that name.

    `key` is the setting that gave `source`, for the message when it cannot be read.
    """
    try:
        if Path(source).suffix in ('.pth', '.pt'):
            weights = torch.load(source, map_location='cpu', weights_only=True)
            return weights.get('state_dict', weights)
        local = Path(source).suffix == '.safetensors'
        return load_file(source if local else hf_hub_download(source, 'model.safetensors'))
    except Exception as error:  # the hub, its HTTP client and both readers each have their own
        cause = str(error).strip().partition('\n')[0]
        raise InputError(
            f'cannot get the pretrained weights {source} ({cause}). Set {key} to a local '
            f'.safetensors or .pth file{", or to None for a random start" * optional}.'
        ) from error


def load_weights(module: nn.Module, weights: dict[str, Tensor], source: str) -> None:
    """Fill all of `module`. Other weights, such as a classifier's, are left out."""
    own = module.state_dict()
    lacking = [
        name
        for name, value in own.items()
        if value.is_floating_point() and (name not in weights or weights[name].shape != value.shape)
    ]
    if lacking:
        raise InputError(
            f'the pretrained weights {source} do not fit {type(module).__name__}: '
            f'{len(lacking)} are missing or have another shape, such as {lacking[0]}'
        )
    module.load_state_dict(own | {name: weights[name] for name in own if name in weights})


class EncoderBranch(nn.Module):
    """Base class of the image branches on an mmseg `encoder`, which starts from `pretrained`."""

    def __init__(self, encoder: dict, pretrained: str | None) -> None:
        super().__init__()
        self.encoder = MODELS.build(encoder)
        self.pretrained = pretrained

    def init_weights(self) -> None:
        """Called by the runner before a new training run, and at no other time."""
        if self.pretrained is None:
            self.encoder.init_weights()
        else:
            weights = read_weights(self.pretrained, 'model.backbone_2d.pretrained')
            load_weights(self.encoder, weights, self.pretrained)
