"""Which parts of a surface each camera sees, and how well, without drawing or reading an image."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse

from pdnet.formats.images import Size
from pdnet.geometry.cameras import focal_lengths
from pdnet.geometry.links import Cameras, link_points
from pdnet.scenes.frames import Frame
from pdnet.scenes.surface import Surface

SHARP = 3.0
"""Pixels across a voxel, from which on a view shows it as well as a network needs."""

_BLURRED = 0.75  # the same, below which a view does not count as showing it
_CRISP = 2.0  # pixels of a disc's radius, beyond which a rendering is a blur
_COARSE = (32, 24)  # the image in which probes hide each other
_PATCH = 4  # of those pixels across, which are filled if any of them is
_AT_ONCE = 32


@dataclass(frozen=True)
class Coverage:
    """What V cameras see of a surface's probes."""

    credit: sparse.csr_array  # (V, probes) up to 1; negative where the normal points away
    clarity: np.ndarray  # (V,) 1 for a full, crisp image of all that the camera faces

    @classmethod
    def join(cls, parts: Sequence['Coverage']) -> 'Coverage':
        credit = sparse.csr_array(sparse.vstack([part.credit for part in parts]))
        return cls(credit, np.concatenate([part.clarity for part in parts]))


def reach(projections: np.ndarray, voxel_size: float) -> np.ndarray:
    """The (V,) depths beyond which these cameras show nothing of use."""
    return focal_lengths(torch.from_numpy(projections)).numpy() * voxel_size / _BLURRED


def frusta(projections: np.ndarray, size: Size, voxel_size: float) -> np.ndarray:
    """(V, 5, 4) planes that are positive within each camera's image and `reach`."""
    u, v, z = projections.swapaxes(0, 1)
    far = reach(projections, voxel_size)[:, None] * np.eye(4, dtype=np.float32)[3] - z
    return np.stack([u, size[0] * z - u, v, size[1] * z - v, far], axis=1)


def coverage(surface: Surface, frames: Sequence[Frame], size: Size) -> Coverage:
    """Of frames that a network takes at `size`."""
    nothing = Coverage(sparse.csr_array((0, len(surface.probes)), dtype=np.float32), np.empty(0))
    batches = (frames[start : start + _AT_ONCE] for start in range(0, len(frames), _AT_ONCE))
    return Coverage.join([nothing, *(_cover(surface, batch, size) for batch in batches)])


def most_covering(
    credit: sparse.csr_array, need: np.ndarray, worth: np.ndarray, satisfied: float
) -> Iterator[tuple[int, float]]:
    """Views, each the one of (V,) `worth` that adds most to those before it, and what it adds.

    A view with full credit for a probe meets the share `satisfied` of its remaining `need`.
    """
    need, worth = need.astype(np.float32), worth.copy()
    while (gains := worth * (credit @ need)).any():
        best = int(gains.argmax())
        yield best, float(gains[best])
        seen = slice(*credit.indptr[best : best + 2])
        need[credit.indices[seen]] *= 1 - satisfied * credit.data[seen]
        worth[best] = 0


def _cover(surface: Surface, frames: Sequence[Frame], size: Size) -> Coverage:
    voxel_size = surface.voxel_size
    projections = np.stack([frame.projection(size, surface.origin) for frame in frames])
    planes = frusta(projections, size, voxel_size)
    indices = surface.probe_indices(surface.columns_inside(planes))
    probes = surface.probes[indices]
    coarse = projections * np.array([*np.divide(_COARSE, size), 1], np.float32)[:, None]
    no_depth = torch.zeros(len(frames), *_COARSE[::-1])
    cameras = Cameras(torch.from_numpy(coarse), no_depth, (False,) * len(frames))
    xyz = torch.from_numpy(probes['xyz'].copy())
    links = link_points(xyz, cameras, [len(xyz)], [len(frames)], voxel_size)

    pixels = _BLURRED * reach(projections, voxel_size)[links.view.numpy()] / links.depth.numpy()
    near = pixels >= _BLURRED
    probe, view, cell = (
        each.numpy()[near] for each in (links.point, links.view, links.cells(_PATCH))
    )
    eyes = np.array([frame.pose[:3, 3] - surface.origin for frame in frames], np.float32)
    rays, normals = eyes[view] - probes['xyz'][probe], probes['normal'][probe] / np.float32(127)
    cosine = (rays * normals).sum(1) / np.linalg.norm(rays, axis=1)
    facing = (1 - np.square(normals).sum(1) + cosine**2).clip(0.01, 1) ** 0.5
    credit = np.copysign(((pixels[near] / SHARP) ** 2 * facing).clip(max=facing**0.25), cosine)
    shape = (len(frames), len(surface.probes))
    area, cells = np.square(pixels[near]), np.prod(links.grid(_PATCH))
    crisp = (_CRISP / (pixels[near] * probes['radius'][probe])).clip(max=1)
    filled = np.bincount(cell, area * crisp, cells) / np.bincount(cell, area, cells).clip(min=1e-9)
    step = len(xyz) // 2000 + 1
    faced = (planes[..., :3] @ xyz[::step].numpy().T >= -planes[..., 3:]).all(1).sum(1) * step
    unhidden = (np.bincount(view, minlength=len(frames)) / faced.clip(min=1)).clip(max=1)
    matrix = sparse.csr_array((credit, (view, indices[probe])), shape)
    return Coverage(matrix, filled.reshape(len(frames), -1).mean(1) ** 2 * unhidden**0.5)
