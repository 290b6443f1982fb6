"""The backends. Each is a module with a `build_levels` function, imported on first use."""

import os
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

import torch
from packaging.version import Version

from pdnet.errors import InputError

# A backend becomes a default only once its tests have passed on a real GPU.
TRITON_IS_DEFAULT = False

_INSTALL = {
    'torch': 'pip install torch',
    'triton': 'it needs Triton 3.6 or later, which comes with torch 2.11 for CUDA on Linux',
    'spconv': 'pip install spconv-cu126 (spconv-cu120 for older CUDA, spconv for the CPU)',
}


def select_backend(name: str, device: torch.device | str) -> str:
    """Resolve 'auto' to the fastest backend for `device`, or check that a named one can run."""
    if name == 'auto':
        fast = TRITON_IS_DEFAULT and _has_tensor_cores(torch.device(device))
        return 'triton' if fast and _installed('triton') else 'torch'
    if name not in _INSTALL:
        raise InputError(f'Unknown sparse backend {name!r}. Choose auto, {", ".join(_INSTALL)}.')
    if not _installed(name):
        raise InputError(f'The {name} backend is not installed: {_INSTALL[name]}.')
    if name == 'triton' and not (_has_tensor_cores(torch.device(device)) or _interpreted()):
        raise InputError(
            f'The triton backend needs an NVIDIA GPU from Ampere (sm_80) on, not {device}.'
        )
    return name


def load_backend(name: str) -> ModuleType:
    """The module of a backend that `select_backend` has accepted."""
    return import_module(f'{__name__}.{name}_backend')


@cache
def _installed(library: str) -> bool:
    if find_spec(library) is None:
        return False
    # torch pins its own Triton, and that of an old torch cannot compile the kernels.
    return library != 'triton' or Version(import_module(library).__version__) >= Version('3.6')


@cache
def _has_tensor_cores(device: torch.device) -> bool:
    is_nvidia = device.type == 'cuda' and torch.version.hip is None
    return is_nvidia and torch.cuda.get_device_capability(device) >= (8, 0)


def _interpreted() -> bool:
    return os.environ.get('TRITON_INTERPRET') == '1'
