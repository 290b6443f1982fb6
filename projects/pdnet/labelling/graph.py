"""Averaging along the edges between supervoxels."""

from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor

_AT_ONCE = 1 << 24  # values, which bounds the memory that a large scan takes


@dataclass(frozen=True)
class Graph:
    near: Tensor  # (S, k) int32, each supervoxel's nearest ones, itself among them
    weight: Tensor  # (S, k) float32; a row sums to 1

    @classmethod
    def of(cls, near: Tensor, strength: Tensor) -> 'Graph':
        return cls(near, F.normalize(strength.float(), p=1, dim=1))

    def favouring(self, worth: Tensor) -> 'Graph':
        """With each neighbour's weight times its (S,) worth."""
        return Graph.of(self.near, self.weight * worth[self.near])

    def spread(self, values: Tensor, steps: int = 1) -> Tensor:
        """(S, C) float32 values, each so many times the mean of its neighbours'."""
        for _ in range(steps):
            values = F.embedding_bag(self.near, values, per_sample_weights=self.weight, mode='sum')
        return values

    def blur_(self, values: Tensor, mix: dict[int, float]) -> Tensor:
        """Replace (S, C) values by a sum of their spreads. `mix` has a weight by steps."""
        for part in values.split(min(max(_AT_ONCE // len(values), 16), 64), dim=1):
            spread, total, done = part.float().contiguous(), part.new_zeros(()), 0
            for steps, weight in mix.items():
                spread, done = self.spread(spread, steps - done), steps
                total = total + weight * spread
            part.copy_(total)
        return values
