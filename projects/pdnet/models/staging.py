"""Keep a GPU busy while the host prepares the next batch."""

from collections import deque
from collections.abc import Callable
from functools import cache
from typing import TypeVar

import torch

from pdnet.tree import tensors_of

T = TypeVar('T')

HEADROOM = 1.12
MULTIPLE = 256


class Staging:
    """Prepares one stream's training batches for a CUDA graph, ahead of the device.

    Building geometry reads sizes back. On the main stream each read would wait for the whole
    previous step, so the work runs on a side stream and overlaps that step. Its sizes are padded to
    capacities that only grow, so that shapes soon stop changing.
    """

    def __init__(self) -> None:
        self._capacities: dict[str, int] = {}
        self._marks: deque[torch.cuda.Event] = deque(maxlen=2)

    def capacity(self, name: str, needed: int) -> int:
        """The padded size of the dimension `name`: at least `needed`."""
        if needed > self._capacities.get(name, -1):
            self._capacities[name] = (int(needed * HEADROOM) // MULTIPLE + 1) * MULTIPLE
        return self._capacities[name]

    def run(self, work: Callable[[], T]) -> T:
        """Run `work` aside. It must read nothing that the main stream writes."""
        main, side = torch.cuda.current_stream(), _side_stream()
        if len(self._marks) == self._marks.maxlen:
            self._marks[0].synchronize()  # queued batches hold memory, so stay only a step ahead
        with torch.cuda.stream(side):
            result = work()
        main.wait_stream(side)
        for tensor in tensors_of(result):
            tensor.record_stream(main)
        self._marks.append(main.record_event())
        return result


@cache
def _side_stream() -> torch.cuda.Stream:
    return torch.cuda.Stream(priority=-1)
