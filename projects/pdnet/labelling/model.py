"""The quick model once it is fitted: a registered segmentor, with an ordinary checkpoint."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmdet3d.registry import MODELS
from mmdet3d.structures import Det3DDataSample, PointData
from torch import Tensor

from pdnet.datasets.history import SKETCH_MARKS, Trace
from pdnet.errors import InputError
from pdnet.formats.checkpoint import read_checkpoint
from pdnet.labelling.cache import described
from pdnet.labelling.description import VERSION, Description
from pdnet.labelling.examples import Examples
from pdnet.labelling.kernel import CHANNELS, Features
from pdnet.labelling.measures import PLACE, SHAPE
from pdnet.labelling.ridge import Scorer, weighted_likeness, widened
from pdnet.labelling.spreading import Labelling, Pins, spread
from pdnet.models.segmentors.scan import ScanSegmentor
from pdnet.scenes import Cloud, Scene
from pdnet.scenes.locating import Locator

_SAME_POINT = 0.02  # metres, by which a copy of a cloud may have moved a clicked point


@MODELS.register_module()
class QuickModel(ScanSegmentor):
    """Kernel ridge regression on a scan's supervoxels. The image encoder is not part of it.

    It knows the scenes that it was fitted to by their points. In those it also goes by place, and
    clicked points keep their class.

    Args:
        num_classes: With `anchors`, `clicks` and `scenes`, the sizes of what it holds.
        voxel_size: In metres, for scans that are dense enough. With 0 it suits each scan.
        features: The version of the features that it was fitted to.
        precision: With `views_per_pass`, `tile_points` and `tile_margin`, taken as any model takes
            it, and without effect.
    """

    image: Tensor  # with `shape`, the anchors' features
    shape: Tensor
    weights: Tensor
    known: Tensor  # (K,) whether a class had a label
    anchor_xyz: Tensor  # world coordinates, in the scene of `anchor_scene` if that is not -1
    anchor_scene: Tensor
    click_xyz: Tensor
    click_scene: Tensor
    click_label: Tensor
    sketches: Tensor  # (scenes, marks) of their `Trace`, filled up with -1

    def __init__(
        self,
        num_classes: int,
        anchors: int = 0,
        clicks: int = 0,
        scenes: int = 0,
        voxel_size: float = 0,
        features: int = VERSION,
        precision: str = 'auto',
        tta: int = 0,
        views_per_pass: int | None = None,
        tile_points: int | None = None,
        tile_margin: int | None = None,
    ) -> None:
        super().__init__(data_preprocessor=dict(type='mmengine.BaseDataPreprocessor'))
        if features != VERSION:
            raise InputError(f'it has features of version {features}, which need a newer pdnet')
        if tta:
            raise InputError('a quick model has no turned copies to vote; leave out --tta')
        self.num_classes, self.voxel_size, self.precision = num_classes, voxel_size, 'auto'
        sizes = dict(
            image=((anchors, CHANNELS), torch.int8),
            shape=((anchors, SHAPE), torch.float32),
            weights=((anchors, num_classes), torch.float32),
            known=((num_classes,), torch.bool),
            anchor_xyz=((anchors, 3), torch.float64),
            anchor_scene=((anchors,), torch.int32),
            click_xyz=((clicks, 3), torch.float64),
            click_scene=((clicks,), torch.int32),
            click_label=((clicks,), torch.long),
            sketches=((scenes, SKETCH_MARKS), torch.long),
        )
        for name, (size, dtype) in sizes.items():
            self.register_buffer(name, torch.empty(size, dtype=dtype))

    def label(self, scene: Scene, cloud: Cloud) -> tuple[Description, Labelling]:
        description = self._describe(scene, cloud).numbered(0)
        locator, own = Locator(cloud, scene.sources.cloud.axes), self._recognised(scene)

        def located(xyz: Tensor, scenes: Tensor, within: float) -> Tensor:
            """Their points in this cloud, or -1."""
            points, here = torch.full_like(scenes, -1, dtype=torch.long), torch.isin(scenes, own)
            points[here] = points.new_tensor(locator.nearest(xyz[here].cpu().numpy(), within))
            return points

        points = located(self.anchor_xyz, self.anchor_scene, np.inf)
        place = self.shape.new_zeros(len(points), PLACE)
        place[points >= 0] = description.features.place[description.group[points[points >= 0]]]
        anchors = Features(self.image, self.shape, place, points.clamp(max=0).int())
        scores = weighted_likeness(description.features, anchors, self.weights)
        points = located(self.click_xyz, self.click_scene, _SAME_POINT)
        pins = Pins(points[points >= 0], self.click_label[points >= 0])
        return description, spread(description, scores, self.known, pins)

    def record(self, sample: Det3DDataSample, keep: bool) -> Det3DDataSample:
        result = self.label(sample.scene, sample.cloud)[1]
        labels = result.labels().long()
        sample.pred_pts_seg = PointData(pts_semantic_mask=labels, confidence=result.confidence())
        if keep:
            sample.pts_seg_logits = PointData(pts_seg_logits=result.per_point().log().T)
        sample.pred_frames, sample.disagreement = {}, None
        return sample

    def extract_feat(self, sample: Det3DDataSample) -> Tensor:
        description = self._describe(sample.scene, sample.cloud)
        vectors = description.features.vectors()
        return torch.cat([vectors, torch.zeros_like(vectors[:1])])[description.group]

    def sampled(self, scene: Scene, cloud: Cloud) -> tuple[np.ndarray, Tensor]:
        description, result = self.label(scene, cloud)
        return cloud.xyz[description.middle.cpu().numpy()] + cloud.origin, result.probabilities[:-1]

    def _describe(self, scene: Scene, cloud: Cloud) -> Description:
        return described(scene, cloud, self.weights.device, self.voxel_size)

    def _recognised(self, scene: Scene) -> Tensor:
        """The numbers of the fitted scenes that this one is a copy or a part of."""
        if not len(self.sketches):
            return self.anchor_scene[:0]
        trace = Trace.of(scene)
        marks = (row[row >= 0].astype('<u4') for row in self.sketches.cpu().numpy())
        same = [trace.shares_points_with(Trace('', '', each.tobytes().hex())) for each in marks]
        return self.anchor_scene.new_tensor(np.flatnonzero(same))


def stored_form(
    scorer: Scorer, classes: int, clicks: Examples | None, traces: Sequence[Trace | None] | None
) -> tuple[dict[str, int], dict[str, Tensor]]:
    """A `QuickModel`'s sizes and state, from a `Learner`'s results.

    `traces` are those of its scenes in order, where they have labels. Without them the model
    holds no coordinates.
    """
    anchors = scorer.anchors
    if traces is None:
        nowhere = replace(anchors.features, scene=torch.full_like(anchors.features.scene, -1))
        anchors, clicks = replace(anchors, features=nowhere, xyz=0 * anchors.xyz), None
    clicks = clicks or anchors[anchors.row[:0]]
    sketches = np.full((len(traces or ()), SKETCH_MARKS), -1, np.int64)
    for row, trace in zip(sketches, traces or (), strict=True):
        if trace:
            row[: len(trace.marks)] = trace.marks
    state = dict(
        image=anchors.features.image,
        shape=anchors.features.shape,
        weights=widened(scorer.weights, classes),
        known=anchors.label.bincount(minlength=classes) > 0,
        anchor_xyz=anchors.xyz,
        anchor_scene=anchors.features.scene,
        click_xyz=clicks.xyz,
        click_scene=clicks.features.scene,
        click_label=clicks.label,
        sketches=torch.from_numpy(sketches),
    )
    sizes = dict(
        num_classes=classes, anchors=len(anchors), clicks=len(clicks), scenes=len(sketches)
    )
    return sizes | dict(features=VERSION), {k: v.cpu().contiguous() for k, v in state.items()}


def stored_sizes(checkpoint: str | Path) -> dict[str, Any]:
    """The settings of the quick model in a checkpoint."""
    model = read_checkpoint(checkpoint)['meta']['config'].get('model', {})
    if model.get('type') != 'QuickModel':
        raise InputError(f'{checkpoint} is no quick model; test it with the config that trained it')
    return {key: value for key, value in model.items() if isinstance(value, int | float)}
