"""The first step of every pipeline: read a scene into a batch of one."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from mmcv.transforms import BaseTransform
from mmdet3d.registry import TRANSFORMS
from mmdet3d.structures import Det3DDataSample, PointData

from pdnet.datasets.batch import Place, SceneBatch
from pdnet.datasets.label_images import LabelImages
from pdnet.datasets.learnt_fields import fitted
from pdnet.datasets.views import covering_frames, random_frames, spread_frames
from pdnet.scenes import IGNORE, Cloud, Frame, Scene, View
from pdnet.scenes.windows import Pane


@TRANSFORMS.register_module()
class LoadScene(BaseTransform):
    """Read a scene's points and some of its views.

    Required keys: scene, labelled, rng, and perhaps restrict and learnt. Added keys: inputs (a
    `SceneBatch`), data_samples.

    Args:
        image_size: (width, height) that every view is resized to.
        views: How many frames to read at most. None reads them all.
        training: Draw the frames at random, and read no truth for scoring. Otherwise they are
            evenly spaced, and the data sample carries 3D and 2D truth.
        candidates: If more than `views`, choose this many frames first, and of those read the ones
            that together cover most of the scene.
        centre: Move the scene's middle to x = y = 0 and its floor to z = 0.
    """

    def __init__(
        self,
        image_size: tuple[int, int],
        views: int | None = None,
        training: bool = False,
        centre: bool = True,
        candidates: int = 0,
    ) -> None:
        self.image_size = (image_size[0], image_size[1])
        self.views = views
        self.training = training
        self.centre = centre
        self.candidates = candidates

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        cloud = read_cloud(results)
        frames = self.choose(results['scene'].frames, cloud, results['rng'])
        views = [frame.read_view(self.image_size, cloud.origin) for frame in frames]
        size, labelled = self.image_size, results['labelled']
        batch = pack_scene(cloud, views, size, labelled, self.centre, scene=results['scene'])
        sample = data_sample(results) if self.training else data_sample(results, cloud, frames)
        return results | dict(inputs=batch, data_samples=sample)

    def choose(
        self, frames: Sequence[Frame], cloud: Cloud, rng: np.random.Generator
    ) -> list[Frame]:
        """The frames to read."""
        count = len(frames) if self.views is None else self.views
        pool = max(count, self.candidates)
        frames = random_frames(frames, pool, rng) if self.training else spread_frames(frames, pool)
        return covering_frames(frames, count, cloud)


@TRANSFORMS.register_module()
class LoadCloud(BaseTransform):
    """For a `ScanSegmentor`, which reads its own views: the data sample gains the `cloud`.

    Args:
        views: Has no effect. Every pipeline's first step takes it.
    """

    def __init__(self, views: int | None = None) -> None:
        self.views = views

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        sample = data_sample(results, cloud := read_cloud(results))
        sample.cloud = replace(cloud, labels=np.full_like(cloud.labels, IGNORE))
        return dict(inputs={}, data_samples=sample)


def read_cloud(results: dict[str, Any]) -> Cloud:
    """The cloud of a pipeline's scene, with the fields and labels that the model may have."""
    scene, restrict = results['scene'], results.get('restrict')
    cloud = fitted(scene.read_cloud(results['labelled']), scene, results.get('learnt', {}))
    return restrict(cloud) if restrict else cloud


def data_sample(
    results: dict[str, Any], cloud: Cloud | None = None, frames: Sequence[Frame] = ()
) -> Det3DDataSample:
    """For training; or with a `cloud` and the `frames` that are read, for scoring."""
    sample = Det3DDataSample(metainfo=dict(scene=results['scene']))
    if cloud is None:
        return sample
    sample.set_metainfo(dict(panes=list(map(Pane.whole, frames))))
    sample.usable = None if cloud.usable is None else torch.tensor(cloud.usable)
    sample.gt_pts_seg = PointData(pts_semantic_mask=torch.tensor(cloud.labels))
    sample.gt_frames = LabelImages({}, torch.from_numpy)
    # An image shows both sides of held-back blocks, so its truth is then not scored.
    for frame in () if results.get('restrict') else frames:
        if frame.has_label and results['labelled']:
            sample.gt_frames[frame.name] = frame.read_label()
    return sample


def pack_scene(
    cloud: Cloud,
    views: Iterable[View],
    image_size: tuple[int, int],
    labelled: bool,
    centre: bool,
    count: int | None = None,
    scene: Scene | None = None,
) -> SceneBatch:
    """The usable points of a cloud and its views, as an unaugmented batch of one scene.

    With their `count` given, the views are taken one at a time.
    """
    if count is None:
        count = len(views := list(views))
    keep = slice(None) if cloud.usable is None else cloud.usable
    xyz = cloud.xyz[keep]
    shift = _anchor(xyz) if centre else -cloud.origin.astype(np.float32)
    intensity = np.zeros(len(xyz), np.float16) if cloud.intensity is None else cloud.intensity[keep]

    width, height = image_size
    images = np.empty((count, height, width, 3), np.uint8)
    depth, sight = (np.zeros((count, height, width), kind) for kind in (np.uint16, np.float16))
    projections = np.empty((count, 3, 4), np.float32)
    has_depth, has_sight = [], False
    for index, view in enumerate(views):
        images[index], projections[index] = view.image, view.projection
        if view.depth is not None:
            depth[index] = view.depth
        if view.sight is not None:
            sight[index], has_sight = view.sight, True
        has_depth.append(view.depth is not None)
    projections[:, :, 3] += projections[:, :, :3] @ shift

    eye = torch.eye(3, 4)
    return SceneBatch(
        xyz=torch.from_numpy(xyz - shift),
        colour=torch.from_numpy(cloud.colour[keep].copy()),
        intensity=torch.from_numpy(intensity.astype(np.float16)),
        labels=torch.from_numpy(cloud.labels[keep].copy()),
        images=torch.from_numpy(images),
        depth=torch.from_numpy(depth.view(np.int16)),
        projections=torch.from_numpy(projections),
        has_depth=tuple(has_depth),
        image_jitter=eye.expand(count, 3, 4),
        patches=((),) * count,
        fused=(True,) * count,
        point_counts=(len(xyz),),
        view_counts=(count,),
        labelled=(labelled,),
        mixable=(False,),
        motion=eye[None],
        colour_jitter=eye[None],
        sight=torch.from_numpy(sight) if has_sight else None,
        places=(Place(scene, cloud.origin + shift),) if scene else None,
    )


def _anchor(xyz: np.ndarray) -> np.ndarray:
    """The scene's middle at the height of its floor, undisturbed by stray points."""
    if not len(xyz):
        return np.zeros(3, np.float32)
    sample = np.sort(xyz[:: max(len(xyz) // 4096, 1)].T)
    middle, low = sample[:, sample.shape[1] // 2], sample[:, sample.shape[1] // 100]
    return np.array([middle[0], middle[1], low[2]], np.float32)
