"""The checkpoint file. It holds tensors and plain values only, and loading it runs nothing.

meta              format_version, config, classes, split, iter, seed, versions
state_dict        the weights that are tested
streams           student and teacher, if the run had a teacher
optimizer         with param_schedulers, what resuming needs
"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

import torch
from torch import Tensor, nn

from pdnet.errors import InputError

FORMAT_VERSION = 1


def write_atomically(path: Path, write: Callable[[BinaryIO], object]) -> None:
    """Replace `path` with what `write` produces, or, on any failure, leave it as it was."""
    partial = path.with_name(f'{path.name}.partial')
    try:
        with partial.open('wb') as file:
            write(file)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_checkpoint(checkpoint: dict[str, Any], path: Path) -> None:
    """Save a checkpoint, stamped with the format's version."""
    stamped = checkpoint | dict(meta=checkpoint['meta'] | dict(format_version=FORMAT_VERSION))
    try:
        write_atomically(path, lambda file: torch.save(stamped, file))
    except RuntimeError as error:  # how torch reports a failed write
        raise InputError(
            f'cannot write {path}; is the disk full? Earlier ones are kept.'
        ) from error


def read_checkpoint(path: str | Path) -> dict[str, Any]:
    """Load a checkpoint onto the CPU, or say why the file is not one."""
    with open(path, 'rb') as file:
        try:
            checkpoint = torch.load(file, map_location='cpu', weights_only=True)
            version = int(checkpoint['meta']['format_version'])
        except Exception as error:  # a damaged file can fail in any way
            raise InputError(f'{path} is truncated, damaged or not a pdnet checkpoint') from error
    if version > FORMAT_VERSION:
        raise InputError(f'{path} has format version {version}, which needs a newer pdnet')
    return checkpoint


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
    model.load_state_dict(state)
