"""A frozen encoder's features, computed once for each image."""

import math
import os
from collections.abc import Callable, Iterable
from hashlib import blake2b
from pathlib import Path
from typing import Any
from uuid import uuid4

import torch
from mmdet3d.registry import HOOKS
from mmengine.hooks import Hook
from mmengine.runner import Runner
from safetensors.torch import load_file, save_file
from torch import Tensor

from pdnet.engine.teacher import student_of
from pdnet.errors import InputError
from pdnet.models.backbones.timm_branch import TimmEncoder
from pdnet.models.precision import resolve_precision


class FeatureCache:
    """One file an image, named by a hash of its pixels and of all else that decides its features.

    An entry can therefore never be stale, and runs can share a folder. Once the entries come to
    `limit` bytes, further images are encoded at every use.
    """

    def __init__(
        self, folder: Path, encoder: TimmEncoder, dtype: torch.dtype, limit: float = math.inf
    ) -> None:
        state = encoder.state_dict(keep_vars=True)
        fixed = {name: value for name, value in state.items() if not value.requires_grad}
        settings = repr((encoder.name, encoder.size, encoder.layers, list(fixed), dtype))
        self.folder = folder / _digest(fixed.values(), settings)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.dtype = dtype
        self.limit = limit

    def __call__(self, encode: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
        return torch.cat([self._entry(encode, image) for image in images.split(1)])

    def _entry(self, encode: Callable[[Tensor], Tensor], image: Tensor) -> Tensor:
        path = self.folder / f'{_digest([image.permute(0, 2, 3, 1)])}.safetensors'
        if path.exists():
            return load_file(path)['features']
        features = encode(image).to(self.dtype).contiguous()
        # Counted on disk, because the teacher, other ranks and other runs add entries too.
        if (len(os.listdir(self.folder)) + 1) * features.nbytes <= self.limit:
            partial = path.with_suffix(f'.{uuid4().hex}')
            save_file(dict(features=features), partial)
            partial.replace(path)
        return features


@HOOKS.register_module()
class FeatureCacheHook(Hook):
    """Caches a frozen `TimmEncoder`'s features on disk when it runs on a CPU.

    This pays only if training images repeat exactly. They may be mirrored, which doubles the
    entries, but not jittered in colour or cropped at random.

    Args:
        folder: Where to keep them; by default `features` in the work dir. Delete it at any time
            between runs.
        gigabytes: The most that one encoder's features may take there.
    """

    priority = 'HIGH'  # before the teacher is copied

    def __init__(self, folder: str | None = None, gigabytes: float = 20) -> None:
        if not isinstance(gigabytes, int | float) or gigabytes < 0:
            raise InputError(f"the cache's gigabytes are a number from 0 up, not {gigabytes!r}")
        self.folder = folder
        self.gigabytes = gigabytes

    def before_train(self, runner: Runner) -> None:
        model: Any = student_of(runner)
        encoder, device = model.backbone_2d.encoder, model.data_preprocessor.device
        if not (isinstance(encoder, TimmEncoder) and encoder.frozen):
            raise InputError('FeatureCacheHook needs a TimmEncoder with frozen=True')
        if device.type == 'cpu':  # a GPU encodes faster than a disk reads
            folder = Path(self.folder or Path(runner.work_dir, 'features'))
            dtype = resolve_precision(model.precision, device)
            encoder.cache = FeatureCache(folder, encoder, dtype, 1e9 * self.gigabytes)
            runner.logger.info(f'Image features are cached in {folder}, up to {self.gigabytes} GB.')

    before_test = before_train


def _digest(tensors: Iterable[Tensor], text: str = '') -> str:
    digest = blake2b(text.encode(), digest_size=16)
    for tensor in tensors:
        digest.update(tensor.contiguous().numpy().data)
    return digest.hexdigest()
