"""A scan as the quick model knows it: supervoxels, with features from images and from shape."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from scipy.spatial import KDTree
from torch import Tensor

from pdnet.compat.torch import return_freed_memory
from pdnet.errors import InputError
from pdnet.inference.encoder import SIZE
from pdnet.inference.lifting import lift
from pdnet.labelling.graph import Graph
from pdnet.labelling.kernel import CHANNELS, STEPS, Features
from pdnet.labelling.measures import Means, measure
from pdnet.labelling.supervoxels import (
    Patches,
    averaging,
    group_points,
    middles,
    neighbour_graph,
    tones,
)
from pdnet.labelling.views import Views
from pdnet.scenes import Cloud, Scene
from pdnet.scenes.scale import measure_scale
from pdnet.scenes.surface import Rank, Surface, TooWide, thin

VERSION = 1
"""Of the features. A fitted model means nothing with any others."""

Progress = Callable[[str, int, int], None]
"""Is told a scene's id, how many of its views are done, and how many there may be."""

_SIDE = 2.5  # voxels between supervoxels
_BLUR = {5: 1.0, 19: 0.7}  # of the image features, by steps along the graph
_CLUSTER = 150  # supervoxels in one
_CLUSTERS = 24, 512  # at least and at most
_ROWS = 1 << 14  # that are taken at once


@dataclass(frozen=True)
class Description:
    """S supervoxels, and which of them the N points of a cloud are in."""

    features: Features
    graph: Graph
    cluster: Tensor  # (S,) those that look alike have the same one, wherever they are
    middle: Tensor  # (S,) a point of each
    group: Tensor  # (N,) int32, or S for a point that is not usable

    def __len__(self) -> int:
        return len(self.middle)

    def numbered(self, scene: int) -> 'Description':
        """With its features marked as those of this scene."""
        numbers = torch.full_like(self.features.scene, scene)
        return replace(self, features=replace(self.features, scene=numbers))


@torch.no_grad()
def describe(
    scene: Scene, cloud: Cloud, voxel_size: float, device: torch.device, progress: Progress
) -> Description:
    """With voxels of this size if the cloud is dense enough, or with 0 of one that suits it."""
    scale = measure_scale(cloud)
    voxel_size = max(voxel_size, scale.finest_voxel) if voxel_size else scale.voxel_size
    try:
        table, source = thin(cloud, voxel_size)
    except TooWide as error:
        raise InputError(f'{scene.path}: {error}') from error
    group, patches, means, middle = _supervoxels(table, voxel_size)
    graph = Graph.of(*(torch.from_numpy(each).to(device) for each in neighbour_graph(patches)))
    shape, place = measure(patches, means, graph, _SIDE * voxel_size)

    usable = np.arange(len(cloud), dtype=np.int32)[... if cloud.usable is None else cloud.usable]
    points, groups = np.empty(len(group), np.int32), np.full(len(cloud), len(middle), np.int32)
    points[source], groups[usable] = usable, group[source]
    middle = points[middle]
    del usable, points, source, group, means
    return_freed_memory()

    surface = Surface(lambda: table, voxel_size, cloud.origin)
    views = Views(scene, surface, SIZE)
    frames = views.each(lambda done, total: progress(scene.id, done, total))
    image = _finished(*lift(frames, surface, cloud.xyz[middle], CHANNELS, device), patches, graph)
    features = Features(image, shape, place, graph.near.new_full((len(image),), -1))
    indices = (torch.from_numpy(each).to(device) for each in (middle, groups))
    return Description(features, graph, _clusters(features), *indices)


def _supervoxels(
    table: np.ndarray, voxel_size: float
) -> tuple[np.ndarray, Patches, Means, np.ndarray]:
    """The supervoxel of each POINT row; and each one's patch, means and middle row."""
    rows = table.compress(table['rank'] >= Rank.POINT)
    points = Patches(
        rows['xyz'] / np.float32(_SIDE * voxel_size),
        rows['normal'] / np.float32(127),
        tones(rows['colour'], rows['intensity']),
    )
    group = group_points(points)
    mean, middle = averaging(group), middles(points.xyz, group)
    patches = Patches(mean @ points.xyz, points.normal[middle], mean @ points.tone)
    height, *form = (mean @ rows[n].astype(np.float32) for n in ('height', 'linearity', 'scatter'))
    return group, patches, Means(voxel_size * height, form[0], form[1], np.bincount(group)), middle


def _finished(image: Tensor, seen: Tensor, patches: Patches, graph: Graph) -> Tensor:
    """Lifted features as `Features.image`. What no view saw copies the nearest that one did."""
    known, unknown = (np.flatnonzero(each.cpu().numpy()) for each in (seen, ~seen))
    if len(known) and len(unknown):
        tree = KDTree(patches.xyz[known], balanced_tree=False)
        image[unknown] = image[known[tree.query(patches.xyz[unknown], workers=-1)[1]]]
    graph.favouring(seen + 0.1).blur_(image, _BLUR)
    stored = torch.empty_like(image, dtype=torch.int8)
    for rows, out in zip(image.split(_ROWS), stored.split(_ROWS), strict=True):
        out.copy_(F.normalize(rows.float()).mul_(STEPS).round_().clamp_(-127, 127))
    return stored


def _clusters(features: Features) -> Tensor:
    """A few rounds of k-means, on a sample."""
    count = min(max(len(features) // _CLUSTER, _CLUSTERS[0]), _CLUSTERS[1])
    order = torch.from_numpy(np.random.RandomState(0).permutation(len(features))[:_ROWS])
    sample = features[order.to(features.image.device)].vectors()
    centres = sample[:count].clone()

    def nearest(vectors: Tensor) -> Tensor:
        return torch.addmm(centres.square().sum(1), vectors, centres.T, alpha=-2).argmin(1)

    for _ in range(4):
        cluster = nearest(sample)
        sizes = cluster.bincount(minlength=len(centres)).clamp(min=1)
        centres = torch.zeros_like(centres).index_add_(0, cluster, sample) / sizes[:, None]
    starts = range(0, len(features), _ROWS)
    return torch.cat([nearest(features[start : start + _ROWS].vectors()) for start in starts])
