"""A frozen encoder's features, computed once for each image."""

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

    An entry can therefore never be stale, and runs can share a folder.
    """

    def __init__(self, folder: Path, encoder: TimmEncoder, dtype: torch.dtype) -> None:
        settings = repr((encoder.name, encoder.size, encoder.layers, dtype))
        self.folder = folder / _digest(encoder.state_dict().values(), settings)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.dtype = dtype

    def __call__(self, encode: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
        entries = [self._entry(encode, image) for image in images.split(1)]
        return torch.cat(entries).permute(0, 3, 1, 2)

    def _entry(self, encode: Callable[[Tensor], Tensor], image: Tensor) -> Tensor:
        path = self.folder / f'{_digest([image.permute(0, 2, 3, 1)])}.safetensors'
        if not path.exists():
            features = encode(image).permute(0, 2, 3, 1).to(self.dtype).contiguous()
            partial = path.with_suffix(f'.{uuid4().hex}')
            save_file(dict(features=features), partial)
            partial.replace(path)
        return load_file(path)['features']


@HOOKS.register_module()
class FeatureCacheHook(Hook):
    """Caches a frozen `TimmEncoder`'s features on disk when it runs on a CPU.

    This pays only if training images repeat exactly: no colour jitter on them, and no random crops.

    Args:
        folder: Where to keep them; by default `features` in the work dir. Delete it at any time
            between runs.
    """

    priority = 'HIGH'  # before the teacher is copied

    def __init__(self, folder: str | None = None) -> None:
        self.folder = folder

    def before_train(self, runner: Runner) -> None:
        model: Any = student_of(runner)
        encoder, device = model.backbone_2d.encoder, model.data_preprocessor.device
        if not (isinstance(encoder, TimmEncoder) and encoder.frozen):
            raise InputError('FeatureCacheHook needs a TimmEncoder with frozen=True')
        if device.type == 'cpu':  # a GPU encodes faster than a disk reads
            folder = Path(self.folder or Path(runner.work_dir, 'features'))
            encoder.cache = FeatureCache(
                folder, encoder, resolve_precision(model.precision, device)
            )
            runner.logger.info(f'Image features are cached in {folder}.')

    before_test = before_train


def _digest(tensors: Iterable[Tensor], text: str = '') -> str:
    digest = blake2b(text.encode(), digest_size=16)
    for tensor in tensors:
        digest.update(tensor.contiguous().numpy().data)
    return digest.hexdigest()
