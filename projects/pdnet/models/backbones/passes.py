"""Driving a branch's `run` from one fusion site to the next."""

from collections.abc import Generator
from typing import Any

from torch import Tensor


class Pass:
    """A branch that is paused at a fusion site, or has finished, with its features there."""

    def __init__(self, steps: Generator[Tensor, Any, Tensor]) -> None:
        self._steps, self._finished = steps, False
        self.advance(None)

    def advance(self, fused: Tensor | None) -> None:
        """Go on to the next site, from these features."""
        try:
            self.features = self._steps.send(fused)
        except StopIteration as end:
            self.features, self._finished = end.value, True

    def finish(self) -> Tensor:
        """The branch's output, with no fusion at the sites that are left."""
        while not self._finished:
            self.advance(self.features)
        return self.features
