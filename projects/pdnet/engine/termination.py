"""SIGTERM, as a cluster sends it: to any or all of a job's processes, at any moment."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from mmengine import dist

EXIT_STATUS = 128 + signal.SIGTERM


class Sigterm:
    """Holds the signal back until all ranks can stop after the same step."""

    def __init__(self) -> None:
        self._received = self._fatal = False
        self._vote: tuple[torch.Tensor, torch.cuda.Event | None] = torch.zeros(()), None

    @contextmanager
    def deferred(self) -> Iterator[None]:
        """Within this block the signal is only noted."""
        if threading.current_thread() is not threading.main_thread():  # which alone gets signals
            yield
            return
        previous = signal.signal(signal.SIGTERM, self._note)
        try:
            yield
        finally:
            signal.signal(signal.SIGTERM, previous)

    @contextmanager
    def fatal(self) -> Iterator[None]:
        """Within this block all is saved, and the signal ends the process at once."""
        self._fatal = True
        if self._received:
            self._note()
        yield
        self._fatal = False

    def agreed(self) -> bool:
        """Whether any rank got the signal. Every rank asks once a step, and gets the same answer.

        Several ranks hear the previous step's vote, for which no GPU has to be waited for.
        """
        if dist.get_world_size() == 1:
            return self._received
        (previous, ready), device = self._vote, dist.get_comm_device()
        vote = torch.full((), float(self._received), device=device)
        dist.all_reduce(vote)
        vote = vote.to('cpu', non_blocking=True)
        event = torch.cuda.current_stream().record_event() if device.type == 'cuda' else None
        self._vote = vote, event
        if ready is not None:
            ready.synchronize()
        return bool(previous)

    def _note(self, *unused: object) -> None:
        self._received = True
        if self._fatal:
            raise SystemExit(EXIT_STATUS)


def start_worker(initialise: Callable[[int], None] | None, worker: int) -> None:
    """A loader's `worker_init_fn`, after which the worker obeys only its parent's SIGTERM.

    A worker that died with the job's signal would take the parent down before it has saved.
    """
    if initialise is not None:
        initialise(worker)
    if hasattr(signal, 'sigwaitinfo'):
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        threading.Thread(target=_obey, args=[os.getppid()], daemon=True).start()


def _obey(parent: int) -> None:
    while signal.sigwaitinfo([signal.SIGTERM]).si_pid != parent:
        pass
    os._exit(0)
