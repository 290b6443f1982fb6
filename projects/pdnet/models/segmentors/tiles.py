"""Cutting a prediction into passes of bounded size.

A scene's views go through the network in groups. A large scene's points are cut into tiles as well.
Tiles keep the scene's coordinates, and so its voxel grid at every level, and its groups of views.
Their result therefore differs from the whole scene's only by what lies beyond their margin.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import torch
from torch import Tensor

from pdnet.datasets.batch import SceneBatch
from pdnet.geometry.cameras import project
from pdnet.geometry.links import Views, link_points, z_buffer
from pdnet.geometry.voxels import voxelize
from pdnet.models.preprocessor import ScenePreprocessor

MAX_DEPTH = 65.535
"""The metres that a depth map can hold."""

_SMALLEST_CUT = 3  # margins across; the halves of a narrower tile would be mostly margin


@dataclass(frozen=True)
class Tile:
    """Points that go through the network together, and the views of each of their passes."""

    shown: Tensor  # the scene's points that the network sees: the tile's own, and a margin
    own: Tensor  # the scene's points that the tile labels
    inner: int  # how many of `shown`, from the first, are among `own`
    source: Tensor  # for each of `own`, the place in `shown` of a point in its voxel
    groups: Sequence[Sequence[int]] = ()  # a group is empty if none of its views sees the tile


def group_views(count: int, most: int) -> list[range]:
    """Runs of nearly equal length, and one empty run if there are no views."""
    groups = max(-(-count // most), 1)
    return [range(*ends) for ends in pairwise(count * edge // groups for edge in range(groups + 1))]


def plan_tiles(
    scene: SceneBatch, preprocessor: ScenePreprocessor, views: int, points: int, margin: float
) -> tuple[SceneBatch, list[Tile]]:
    """Tiles that label each point once and take each view at least once, and the scene to cut.

    Args:
        scene: A batch of one scene.
        preprocessor: The model's.
        views: The most views in a pass.
        points: The most points in a tile. One too dense for that keeps a point in each voxel and a
            random share of the rest.
        margin: Metres of context around a tile.
    """
    groups = group_views(len(scene.images), views)
    rows = torch.arange(len(scene.xyz), device=scene.xyz.device)
    if len(rows) <= points:
        return scene, [Tile(rows, rows, len(rows), rows, groups)]
    cuts = _cut(scene.xyz, rows, rows[:0], points, margin)
    tiles = [_thinned(scene.xyz, *cut, points, preprocessor.voxel_size) for cut in cuts]
    if (tolerance := preprocessor.depth_tolerance) is None:
        reach = scene.xyz.new_full((len(scene.images),), torch.inf)
    else:
        scene = _with_depth(scene, tiles, tolerance)
        millimetres = [(depth.int() & 0xFFFF).max().item() for depth in scene.depth]
        reach = scene.xyz.new_tensor(millimetres) / 1000 + tolerance
    tiles = [_with_views(tile, scene, groups, reach, preprocessor) for tile in tiles]
    taken = {view for tile in tiles for group in tile.groups for view in group}
    blind = [[view for view in group if view not in taken] for group in groups]
    # Views that see no point need a pass too, and any one point will do for it.
    return scene, [*tiles, Tile(rows[:1], rows[:0], 0, rows[:0], list(filter(None, blind)))]


def _cut(
    xyz: Tensor, own: Tensor, around: Tensor, most: int, margin: float
) -> Iterator[tuple[Tensor, Tensor]]:
    """Halve the points `own` until they fit; yield each part with the points in its margin."""
    if len(own) + len(around) > most:
        low, high = xyz[own].aminmax(dim=0)
        axis = int((high - low).argmax())
        if high[axis] - low[axis] > _SMALLEST_CUT * margin:
            middle, along = (low[axis] + high[axis]) / 2, xyz[:, axis]
            lower, upper = (own[side] for side in (along[own] < middle, along[own] >= middle))
            for half, other in ((lower, upper), (upper, lower)):
                near = torch.cat([around, other])
                start, stop = along[half].aminmax()
                near = near[(along[near] - (start + stop) / 2).abs() <= (stop - start) / 2 + margin]
                yield from _cut(xyz, half, near, most, margin)
            return
    yield own, around


def _thinned(xyz: Tensor, own: Tensor, around: Tensor, most: int, voxel_size: float) -> Tile:
    rows = torch.cat([own, around])
    places = torch.arange(len(rows), device=rows.device)
    if len(rows) <= most:
        return Tile(rows, rows[: len(own)], len(own), places[: len(own)].clone())
    voxels = voxelize(xyz[rows], torch.zeros_like(rows), voxel_size)
    first = places.new_zeros(len(voxels.coords))
    first.scatter_reduce_(0, voxels.index, places, 'amin', include_self=False)
    draws = torch.rand(len(rows), generator=torch.Generator().manual_seed(0))
    kept = (draws < (most - len(first)) / len(rows)).to(rows.device).index_fill_(0, first, True)
    source = (kept.cumsum(0) - 1)[first][voxels.index[: len(own)]]
    return Tile(rows[kept], own, int(kept[: len(own)].sum()), source)


def _in_view(xyz: Tensor, scene: SceneBatch, reach: Tensor | float) -> list[int]:
    """The views whose frustum, `reach` metres deep, may meet the box around these points."""
    corners = torch.cartesian_prod(*torch.stack(xyz.aminmax(dim=0), dim=1))
    u, v, z = project(corners, scene.projections).unbind(2)  # (8, V) each
    height, width = scene.depth.shape[1:]
    outside = torch.stack([z <= 0, z > reach, u < 0, u > width * z, v < 0, v > height * z])
    return (~outside.all(1).any(0)).nonzero()[:, 0].tolist()


def _with_depth(scene: SceneBatch, tiles: Sequence[Tile], tolerance: float) -> SceneBatch:
    """Give views without depth the whole scene's z-buffer: a tile lacks the walls that hide it."""
    if all(scene.has_depth):
        return scene
    nearest = scene.xyz.new_full(scene.depth.shape, torch.inf)
    for tile in tiles:
        xyz = scene.xyz[tile.shown[: tile.inner]]
        for view in _in_view(xyz, scene, MAX_DEPTH):
            if not scene.has_depth[view]:
                camera = Views(scene.projections[view, None], nearest[view, None], (False,))
                links = link_points(xyz, camera, [len(xyz)], [1], tolerance=None)
                nearest[view].clamp_(max=z_buffer(links, camera.projections)[0])
    # A z-buffer shows points up to twice the tolerance behind it, and so does this depth.
    millimetres = nearest.add_(tolerance).mul_(1000).sub_(0.1)
    depth = millimetres.masked_fill_(millimetres > 1000 * MAX_DEPTH, 0).int().short()
    measured = torch.tensor(scene.has_depth, device=depth.device)[:, None, None]
    return replace(scene, depth=scene.depth.where(measured, depth), has_depth=(True,) * len(depth))


def _with_views(
    tile: Tile,
    scene: SceneBatch,
    groups: Sequence[range],
    reach: Tensor,
    preprocessor: ScenePreprocessor,
) -> Tile:
    """Keep of each group the views that face the tile, if one of them sees its own points."""
    own = scene.points(tile.shown[: tile.inner])
    near, facing = (set(_in_view(xyz, scene, reach)) for xyz in (own.xyz, scene.xyz[tile.shown]))

    def sees(view: int) -> bool:
        return view in near and len(preprocessor.link(own.views(view, view + 1)).point) > 0

    kept = [sorted(facing.intersection(group)) if any(map(sees, group)) else [] for group in groups]
    return replace(tile, groups=kept)
