"""The checkpoint file. It holds tensors and plain values only, and loading it runs nothing.

meta              format_version, name, config, settings, classes, split, trained_on, iter, seed,
                  versions
state_dict        the weights that are tested
streams           student and teacher, if the run had a teacher
optimizer         with param_schedulers, what resuming needs
"""

import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pdnet.errors import InputError
from pdnet.files import replacing

FORMAT_VERSION = 1
SHIPPED = Path(__file__).parents[1] / 'weights'


def plain(value: Any) -> Any:
    """A copy that a safe load accepts. Tuples and keys keep their types; objects become text."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Mapping):
        return {plain(key): plain(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(map(plain, value))
    if isinstance(value, list | range | set):
        return list(map(plain, value))
    if isinstance(value, Tensor) or type(value) in (bool, int, float, type(None)):
        return value
    return getattr(value, '__name__', str(value))  # a class is registered under its name


def write_checkpoint(checkpoint: dict[str, Any], path: Path) -> None:
    """Save a checkpoint, stamped with the format's version."""
    stamped = checkpoint | dict(meta=checkpoint['meta'] | dict(format_version=FORMAT_VERSION))
    with replacing(path) as partial, partial.open('wb') as file:
        try:
            torch.save(stamped, file)
        except RuntimeError as error:  # how torch reports a failed write
            raise OSError('is the disk full?') from error


def find_checkpoint(name: str | Path) -> Path:
    """A file, or else the shipped model of that name."""
    shipped = {path.stem: path for path in SHIPPED.glob('*.pth')}
    return Path(name) if Path(name).is_file() else shipped.get(str(name), Path(name))


def read_checkpoint(path: str | Path) -> dict[str, Any]:
    """Load a checkpoint onto the CPU, or say why the file is not one."""
    if not Path(path).is_file():
        raise InputError(f'{path}: no such checkpoint file')
    unusable = f'{path} is truncated, damaged or not a pdnet checkpoint'
    with open(path, 'rb') as file:
        try:
            # torch writes checksums but does not read them, and would load a damaged weight.
            if damaged := zipfile.ZipFile(file).testzip():
                raise zipfile.BadZipFile(damaged)
            file.seek(0)
            checkpoint = torch.load(file, map_location='cpu', weights_only=True)
        except Exception as error:  # a damaged file can fail in any way
            raise InputError(unusable) from error
    match checkpoint:
        case {'meta': {'format_version': int(version)}} if version > FORMAT_VERSION:
            raise InputError(f'{path} has format version {version}, which needs a newer pdnet')
        case {
            'meta': {'format_version': int(), 'config': dict(), 'classes': list()},
            'state_dict': dict(state),
        }:
            if all(isinstance(value, Tensor) for value in state.values()):
                return checkpoint
    raise InputError(unusable)


def load_state(model: nn.Module, state: dict[str, Tensor]) -> None:
    """Load every weight, or none."""
    own = model.state_dict()
    misfits = sorted(own.keys() ^ state.keys()) or [
        name for name, value in own.items() if value.shape != state[name].shape
    ]
    if misfits:
        raise InputError(
            f"the checkpoint does not fit the config's model: {len(misfits)} weights are missing, "
            f'extra or of another shape, such as {misfits[0]}'
        )
    # `own` carries the modules' versions, without which mmdet3d permutes spconv's weights.
    own.update(state)
    model.load_state_dict(own)


def stripped(checkpoint: dict[str, Any], stream: str | None = None) -> dict[str, Any]:
    """What testing and predicting need: one stream, by default the tested one, and no folders."""
    if stream is not None and stream not in checkpoint.get('streams', {}):
        raise InputError(
            f'the checkpoint holds one set of weights, so there is no {stream} to pick'
        )
    state = checkpoint['state_dict'] if stream is None else checkpoint['streams'][stream]
    meta = checkpoint['meta']
    cut = {key: _without_folders(meta[key]) for key in ('config', 'settings') if key in meta}
    return dict(meta=meta | cut, state_dict=state)


def _without_folders(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_folders(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_without_folders, value))
    return Path(value).name if isinstance(value, str) and os.path.isabs(value) else value
