"""Dense products over a number of rows that changes with every batch."""

from torch import Tensor
from torch.nn import functional as F


def round_rows(rows: int) -> int:
    """Round up to one of eight sizes an octave.

    On a CPU, oneDNN generates code for each new shape of a half-precision product.
    """
    step = max(16, 1 << max(rows.bit_length() - 4, 0))
    return -(-rows // step) * step


def matmul(x: Tensor, weight: Tensor) -> Tensor:
    """(R, C) @ (C, C'), in few enough shapes for a CPU to reuse its code."""
    if x.is_cuda:
        return x @ weight
    return (F.pad(x, (0, 0, 0, round_rows(len(x)) - len(x))) @ weight)[: len(x)]
