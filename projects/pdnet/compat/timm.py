"""The insides of timm's vision transformer, to which it has no public way."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from pdnet.compat.torch import cpu_has_bfloat16


def first_tokens(vit: Any, patches: Tensor) -> Tensor:
    """The input of the first block, from the output of `patch_embed`."""
    return vit.norm_pre(vit._pos_embed(patches))


def choose_attention(net: nn.Module, device: torch.device) -> None:
    """On a CPU two bfloat16 matrix products take half the time of torch's fused attention.

    They take a head at a time where they can, since its scores then stay in the cache.
    """
    from timm.layers import Attention

    fused = device.type != 'cpu' or not cpu_has_bfloat16()
    module: Any
    for module in net.modules():
        if hasattr(module, 'fused_attn'):
            module.fused_attn = fused
        if type(module) is Attention:
            vars(module).pop('forward', None)
            if not (fused or module.training or getattr(module, 'gate', None)):
                vars(module)['forward'] = partial(_attend_by_head, module)


def _attend_by_head(module: Any, x: Tensor, **mask: Any) -> Tensor:
    if any(value is not None and value is not False for value in mask.values()):
        return type(module).forward(module, x, **mask)
    q, k, v = module.qkv(x).unflatten(2, (3, module.num_heads, -1)).permute(2, 0, 3, 1, 4)
    heads = (each.flatten(0, 1) for each in (module.q_norm(q) * module.scale, module.k_norm(k), v))
    mixed = torch.stack([(q @ k.T).softmax(1) @ v for q, k, v in zip(*heads, strict=True)])
    return module.proj(module.norm(mixed.unflatten(0, (len(x), -1)).transpose(1, 2).flatten(2)))
