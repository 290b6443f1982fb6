"""Wall-clock time and peak memory of a callable."""

import gc
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Timing:
    """What `measure` found."""

    median_ms: float
    spread_ms: float  # between the first and third quartiles
    first_call_s: float  # includes compiling and tuning, as far as they were not cached
    peak_mb: float | None  # the most that torch had allocated on the GPU; None on a CPU


def measure(
    function: Callable[[], object], device: torch.device, repeats: int = 10, warmup: int = 3
) -> Timing:
    """Time at least two calls of `function`, each until `device` has finished its work.

    `warmup` calls come between the first call and the timed ones. The peak covers them too,
    because a CUDA graph takes its memory when it is captured.
    """
    on_gpu = device.type == 'cuda'

    def seconds() -> float:
        start = time.perf_counter()
        function()
        if on_gpu:
            torch.cuda.synchronize(device)
        return time.perf_counter() - start

    gc.collect()
    if on_gpu:
        torch.cuda.synchronize(device)
    first = seconds()
    if on_gpu:
        torch.cuda.reset_peak_memory_stats(device)
    times = [1000 * seconds() for _ in range(warmup + repeats)][warmup:]
    low, median, high = statistics.quantiles(times, n=4, method='inclusive')
    peak = torch.cuda.max_memory_allocated(device) / 1e6 if on_gpu else None
    return Timing(median, high - low, first, peak)
