"""The sparse backend that a 3D branch runs on."""

from functools import cache

import torch
from mmengine.logging import MMLogger

from pdnet.sparse import select_backend


def choose_backend(name: str, device: torch.device) -> str:
    """`select_backend`, with the choice written once into each run's log."""
    backend = select_backend(name, device)
    _log_once(MMLogger.get_current_instance(), backend)
    return backend


@cache
def _log_once(logger: MMLogger, backend: str) -> None:
    logger.info(f'Sparse convolution runs on the {backend} backend.')
