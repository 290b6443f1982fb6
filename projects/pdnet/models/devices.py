"""The line that tells users which device and precision they got, and why not their GPU."""

import os
import re
import subprocess

import torch

from pdnet.errors import InputError
from pdnet.models.precision import resolve_precision

_OLDEST_DRIVER = {'11': 450, '12': 525, '13': 580}  # by CUDA's major version, on Linux
_ADVICE = 'Install another build of torch; see "Which torch for which GPU" in docs/install.md.'


def describe_device(device: torch.device, precision: str = 'auto') -> str:
    """One line for the console. A GPU for which torch has no kernels is an `InputError`."""
    dtype = str(resolve_precision(precision, device)).removeprefix('torch.')
    if device.type == 'cuda':
        name = torch.cuda.get_device_name(device)
        _require_kernels(name, torch.cuda.get_device_capability(device))
        return f'Running on {device} ({name}) in {dtype}.'
    line = f'Running on {"the CPU" if device.type == "cpu" else device} in {dtype}.'
    cause = None if torch.cuda.is_available() else _why_no_gpu()
    return line if cause is None else f'{line} {cause}'


def _require_kernels(name: str, capability: tuple[int, int]) -> None:
    """torch calls such a GPU available, and fails at its first kernel."""
    built = [int(each) for each in re.findall(r'sm_(\d+)', ' '.join(torch.cuda.get_arch_list()))]
    if built and 10 * capability[0] + capability[1] < min(built):
        raise InputError(
            f'torch {torch.__version__} has no kernels for the {name}, which is too old for it. '
            f'{_ADVICE} To use the CPU, set CUDA_VISIBLE_DEVICES=-1.'
        )


def _why_no_gpu() -> str | None:
    """None where the machine has no NVIDIA GPU."""
    query = ['nvidia-smi', '--query-gpu=name,driver_version', '--format=csv,noheader']
    try:
        answer = subprocess.run(query, capture_output=True, text=True, timeout=10).stdout
    except (OSError, subprocess.TimeoutExpired):
        return None
    if not (found := re.match(r'(.+), ((\d+)[\d.]*)$', answer, re.MULTILINE)):
        said = answer.strip().partition('\n')[0]
        return f'No GPU can be used; nvidia-smi says: {said}' if said else None
    unused, cuda = f'The {found[1]} is not used', torch.version.cuda
    if (visible := os.environ.get('CUDA_VISIBLE_DEVICES')) in ('', '-1'):
        return f'{unused}: CUDA_VISIBLE_DEVICES={visible} hides it.'
    if cuda is None:
        return f'{unused}: torch {torch.__version__} was built without CUDA. {_ADVICE}'
    if int(found[3]) < (needed := _OLDEST_DRIVER.get(cuda.partition('.')[0], 0)):
        return (
            f'{unused}: its driver is {found[2]}, and torch for CUDA {cuda} needs {needed} or '
            f'later. {_ADVICE}'
        )
    return f'{unused}: torch cannot start CUDA {cuda} on driver {found[2]}.'


def choose_device(name: str | None) -> torch.device:
    """By default the GPU, if there is one."""
    name = name or ('cuda' if torch.cuda.is_available() else 'cpu')
    try:
        return torch.empty(0, device=name).device
    except (AssertionError, RuntimeError) as error:  # a build without CUDA asserts
        raise InputError(f'there is no device {name!r} here') from error
