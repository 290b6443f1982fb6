"""The backends. Each is a module with a `build_levels` function, imported on first use."""

from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

import torch

from pdnet.errors import InputError

_INSTALL = {
    'torch': 'pip install torch',
    'triton': 'pip install "triton>=3.6"',
    'spconv': 'pip install spconv-cu126 (spconv-cu120 for older CUDA, spconv for the CPU)',
}


def select_backend(name: str, device: torch.device | str) -> str:
    """Resolve 'auto' to the fastest backend for `device`, or check that a named one can run."""
    if name == 'auto':
        return 'torch'
    if name not in _INSTALL:
        raise InputError(f'Unknown sparse backend {name!r}. Choose auto, {", ".join(_INSTALL)}.')
    if not _installed(name):
        raise InputError(f'The {name} backend is not installed: {_INSTALL[name]}.')
    return name


def load_backend(name: str) -> ModuleType:
    """The module of a backend that `select_backend` has accepted."""
    return import_module(f'{__name__}.{name}_backend')


@cache
def _installed(library: str) -> bool:
    return find_spec(library) is not None
