"""Sparse convolution on our Triton kernels.

Every tensor's size follows from the levels' row counts, so padding those is enough to replay a
network from a CUDA graph.
"""

import torch
from torch import Tensor

from pdnet.sparse.kernels.conv import TilePlan
from pdnet.sparse.kernels.tables import lay_out, refine_neighbours, take
from pdnet.sparse.maps import assemble_levels
from pdnet.sparse.octree import build_octree
from pdnet.sparse.structures import Capacity, Level


def build_levels(
    coords: Tensor, depth: int, stem_kernel: int, capacity: Capacity | None
) -> tuple[Level, ...]:
    """The levels of `build_pyramid`."""
    octree = build_octree(coords, depth, capacity)
    with torch.cuda.device_of(coords):
        plans = [TilePlan(*lay_out(table)) for table in octree.tables(refine_neighbours)]
    return assemble_levels('triton', octree, plans, take, stem_kernel)
