"""The frozen DINOv2 whose features are lifted. It is timm's alone, and so loads in a moment."""

import os
import threading
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pdnet.compat.timm import choose_attention
from pdnet.errors import InputError
from pdnet.models.precision import autocast, resolve_precision

SIZE = (448, 336)

_NAME = 'vit_base_patch14_reg4_dinov2'
_LOADING = threading.Lock()


@torch.no_grad()
def encode(image: np.ndarray, device: torch.device) -> Tensor:
    """An (H, W, 3) uint8 image of `SIZE` to (h, w, C) float32 features. Any thread may call it."""
    with _LOADING:
        net = _load(os.environ.get('PDNET_ENCODER') or f'timm/{_NAME}.lvd142m', device)
    rgb = torch.from_numpy(image).to(device) / 255
    mean, std = (rgb.new_tensor(net.pretrained_cfg[key]) for key in ('mean', 'std'))
    with autocast('auto', device):
        tokens = net.forward_features(((rgb - mean) / std)[None].permute(0, 3, 1, 2))
    return tokens[0, net.num_prefix_tokens :].unflatten(0, net.patch_embed.grid_size).float()


@lru_cache(maxsize=1)
def _load(source: str, device: torch.device) -> Any:
    import timm
    from timm.models.vision_transformer import checkpoint_filter_fn

    from pdnet.models.pretrained import read_weights

    weights = read_weights(source, 'the variable PDNET_ENCODER', optional=False)
    with torch.device('meta'):  # a random start would take seconds
        net: Any = timm.create_model(_NAME, img_size=SIZE[::-1])
    try:
        net.load_state_dict(checkpoint_filter_fn(weights, net), assign=True)
    except RuntimeError as error:
        raise InputError(f'the weights {source} are not those of {_NAME}') from error
    for module in net.modules():
        if isinstance(module, nn.Linear):  # which spares autocast a copy at every call
            module.to(resolve_precision('auto', device))
    choose_attention(net.eval(), device)
    return net.to(device)
