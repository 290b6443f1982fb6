"""How alike two supervoxels are.

In any two scans that is a Gaussian of their look and shape. Within one scan a second term is added,
which is sharp at its peak and has a long tail: it lets a click rule its own surroundings.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

CHANNELS = 384
STEPS = 254.0
"""An image feature has length 1, and is stored in so many steps to that."""

_LOOK, _LOCAL_LOOK = 0.47, 0.11  # against the measures' own factors
_LOCAL = 0.13  # the second term's height
_TAIL = 0.3  # its power of the squared distance
_AT_ONCE = 1 << 20  # values of a block, which then stays in a CPU's cache


@dataclass(frozen=True)
class Features:
    """Of n supervoxels, from any scenes."""

    image: Tensor  # (n, CHANNELS) int8
    shape: Tensor  # (n, SHAPE) float32
    place: Tensor  # (n, PLACE) float32, which means nothing outside its scene
    scene: Tensor  # (n,) int32; a negative one is the same as no other

    def __len__(self) -> int:
        return len(self.image)

    def __getitem__(self, rows: Tensor | slice) -> 'Features':
        return Features(self.image[rows], self.shape[rows], self.place[rows], self.scene[rows])

    @classmethod
    def join(cls, parts: Sequence['Features']) -> 'Features':
        return cls(*map(torch.cat, zip(*(vars(part).values() for part in parts), strict=True)))

    def vectors(self) -> Tensor:
        """(n, D) float32, whose distances are those of the first term."""
        return torch.cat([self.image * (_LOOK / STEPS), self.shape], dim=1)


def kernel(rows: Features, columns: Features) -> Tensor:
    """(rows, columns) float32."""
    values = rows.shape.new_empty(len(rows), len(columns))
    for part, block in blocks(rows, columns):
        values[part] = block
    return values


def blocks(rows: Features, columns: Features) -> Iterator[tuple[slice, Tensor]]:
    """`kernel`, a few rows at a time."""
    looks = columns.image.T * (2 / STEPS**2)
    step = max(_AT_ONCE // max(len(columns), CHANNELS), 256)
    for start in range(0, len(rows), step):
        some = rows[part := slice(start, start + step)]
        look = (2 - some.image.float() @ looks).clamp_(min=0)
        values = _squared(some.shape, columns.shape).add_(look, alpha=_LOOK**2).neg_().exp_()
        own = (torch.isin(columns.scene, some.scene.unique()) & (columns.scene >= 0)).nonzero()[
            :, 0
        ]
        if len(own):
            near: Tensor | slice = slice(None) if len(own) == len(columns) else own
            apart = _squared(some.place, columns.place[near])
            apart.add_(look[:, near], alpha=_LOCAL_LOOK**2).add_(1e-3)
            local = apart.log_().mul_(_TAIL).exp_().neg_().exp_()  # faster than `pow`
            values[:, near] += local.mul_(_LOCAL * (some.scene[:, None] == columns.scene[near]))
        yield part, values


def _squared(a: Tensor, b: Tensor) -> Tensor:
    """Distances, in float64 so that neither a wide scan nor TF32 blurs the small ones."""
    a, b = a.double(), b.double()
    lengths = a.square().sum(1, keepdim=True) + b.square().sum(1)
    return lengths.addmm_(a, b.T, alpha=-2).float().clamp_(min=0)
