"""Building the voxel pyramid."""

from torch import Tensor

from pdnet.errors import InputError
from pdnet.sparse.backends import load_backend, select_backend
from pdnet.sparse.structures import Capacity, Pyramid

MAX_DEPTH = 11  # one step at stride 2 ** 10 from any voxel stays within the keys' range


def build_pyramid(
    coords: Tensor,
    depth: int = 5,
    stem_kernel: int = 5,
    backend: str = 'torch',
    capacity: Capacity | None = None,
) -> Pyramid:
    """Build every table that a U-Net needs, so that no layer has to wait for the device.

    Args:
        coords: (M, 4) distinct integer rows of scene, x, y, z, in any order. Row j of level 0 is
            `coords[j]`. The order that `voxelize` gives is the fastest.
        depth: The number of levels. Level i has stride 2 ** i.
        stem_kernel: The largest kernel that level 0 must serve, 3 or 5.
        backend: The backend that layers will run on; see `select_backend`.
        capacity: Pads the row counts, named 'level0', 'level1' and so on. Pyramids with equal
            padded counts differ only in the contents of their tensors, as a CUDA graph needs.
    """
    if coords.ndim != 2 or coords.shape[1] != 4 or coords.is_floating_point():
        raise InputError(
            f'Voxel coordinates must be (M, 4) integers, not {tuple(coords.shape)} {coords.dtype}.'
        )
    if not 2 <= depth <= MAX_DEPTH:
        raise InputError(f'A pyramid has 2 to {MAX_DEPTH} levels, not {depth}.')
    if stem_kernel not in (3, 5):
        raise InputError(f'The stem kernel must be 3 or 5, not {stem_kernel}.')
    backend = select_backend(backend, coords.device)
    if capacity is not None and backend != 'triton':
        raise InputError(f'Only the triton backend can pad rows, and this is {backend}.')
    return Pyramid(load_backend(backend).build_levels(coords, depth, stem_kernel, capacity))
