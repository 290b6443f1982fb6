"""What torch offers only under a private name, or leaves to the C library."""

import ctypes
import platform
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch
from torch import Tensor

# One kernel for a whole list of tensors, as torch's own optimisers use.
lerp_all = torch._foreach_lerp_
copy_all = torch._foreach_copy_


def cpu_has_bfloat16() -> bool:
    """Whether the processor multiplies bfloat16 natively. Old torch cannot tell, and gets False."""
    return getattr(torch.cpu, '_is_avx512_bf16_supported', lambda: False)()


def share_empty(tensor: Tensor) -> Tensor:
    """Move an unfilled tensor to shared memory, without the copy that `share_memory_` makes."""
    storage = torch.UntypedStorage._new_shared(tensor.nbytes)
    return tensor.set_(storage, 0, tensor.shape, tensor.stride())


@contextmanager
def sharing_threads(*sizes: int) -> Iterator[list[ThreadPoolExecutor]]:
    """Pools of these sizes, of which the first one's threads together have torch's usual number.

    torch keeps that number for each thread, but new threads start from the last one that was set.
    """
    usual = torch.get_num_threads()

    def start() -> None:
        torch.get_num_threads()  # so that torch gives the thread its number now, and not over ours
        torch.set_num_threads(max(usual // sizes[0], 1))

    pools = [ThreadPoolExecutor(size, initializer=start) for size in sizes]
    try:
        yield pools
    finally:
        for pool in pools:
            pool.shutdown(cancel_futures=True)
        torch.set_num_threads(usual)


def keep_freed_memory() -> None:
    """Let glibc reuse large blocks. Otherwise a CPU step faults all its activations in anew."""
    if platform.libc_ver()[0] == 'glibc':
        trim_threshold, mmap_threshold, gigabyte = -1, -3, 1 << 30
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 2 * gigabyte - 1)
        libc.mallopt(mmap_threshold, gigabyte // 4)


def return_freed_memory() -> None:
    """Give the system what is free between glibc's blocks, where it would stay for good."""
    if platform.libc_ver()[0] == 'glibc':
        ctypes.CDLL(None).malloc_trim(0)
