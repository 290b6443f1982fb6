"""What the layers know of a pyramid, whichever backend built it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

Capacity = Callable[[str, int], int]
"""From the name of a dimension and the size that it needs, to the size that it is padded to."""


class KernelMap(Protocol):
    """Which input row meets which output row at each of a kernel's offsets."""

    def convolve(self, x: Tensor, weight: Tensor) -> Tensor:
        """Apply (offsets, C, C') weights to (rows, C) features, in the features' precision."""
        ...


@dataclass(frozen=True)
class Level:
    """The voxels at one stride. Padding rows, if there are any, come last."""

    backend: str
    rows: int  # of a feature matrix, padding included
    count: Tensor | None  # (1,) int64: the rows that are voxels; None if nothing is padded
    parent: Tensor  # (rows,) int64: a row of the next level; empty at the coarsest
    own: KernelMap  # 1x1x1
    near: KernelMap  # 3x3x3, within this level
    wide: KernelMap | None = None  # 5x5x5, within this level
    down: KernelMap | None = None  # 2x2x2, from this level to the next
    up: KernelMap | None = None  # 2x2x2, from the next level to this


@dataclass(frozen=True)
class Pyramid:
    """A batch's voxels at strides 1, 2, 4 and so on."""

    levels: tuple[Level, ...]
