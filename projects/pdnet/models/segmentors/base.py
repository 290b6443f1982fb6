"""What all segmentors share: mmdetection3d's interface, and the one path to a prediction."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from math import cos, pi, sin

import torch
from mmdet3d.models.segmentors import Base3DSegmentor
from mmdet3d.structures import Det3DDataSample, PointData
from torch import Tensor

from pdnet.datasets.batch import SceneBatch
from pdnet.models.inputs import Inputs, Targets
from pdnet.models.layers import resize
from pdnet.models.staging import Staging

UNSEEN_WEIGHT = 1e-3
"""The vote of a pass whose views do not see a voxel, against 1 for a pass whose views do."""


class SceneSegmentor(Base3DSegmentor):
    """Base class: implement `extract_feat`, `encode_decode` and `losses`.

    Args:
        num_classes: The runner fills it in from the scene folder.
        data_preprocessor: A `ScenePreprocessor`.
        precision: 'auto', 'float32', 'bfloat16' or 'float16'.
        views_per_pass: Prediction takes a scene's views this many at a time, which bounds its
            memory.
        tta: How many turned and mirrored copies also vote, in a second prediction beside the plain
            one.
    """

    def __init__(
        self,
        num_classes: int,
        data_preprocessor: dict,
        precision: str = 'auto',
        views_per_pass: int = 16,
        tta: int = 0,
    ) -> None:
        super().__init__(data_preprocessor=data_preprocessor)
        self.num_classes = num_classes
        self.precision = precision
        self.views_per_pass = views_per_pass
        self.tta = tta

    @abstractmethod
    def encode_decode(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        """Float32 logits: (M, K) for the voxels and (V, K, h, w) for the views."""

    @abstractmethod
    def losses(self, inputs: Inputs, targets: Targets) -> dict[str, Tensor]:
        """The loss terms."""

    @property
    def capturable(self) -> bool:
        """Whether a CUDA graph can hold `losses`: it takes padded inputs and never syncs."""
        return False

    def stage(self, batch: SceneBatch, staging: Staging | None = None) -> tuple[Inputs, Targets]:
        """The arguments of `losses`."""
        prepared = self.data_preprocessor.prepare(batch, staging)
        return prepared.inputs, self.data_preprocessor.targets(batch, prepared, self.num_classes)

    def loss(self, batch: SceneBatch, samples: list[Det3DDataSample]) -> dict[str, Tensor]:
        return self.losses(*self.stage(batch))

    def _forward(self, batch: SceneBatch, samples: object = None) -> tuple[Tensor, Tensor]:
        return self.encode_decode(self.data_preprocessor.prepare(batch).inputs)

    def predict(self, batch: SceneBatch, samples: list[Det3DDataSample]) -> list[Det3DDataSample]:
        """Label every point and frame, one scene at a time so that batching changes nothing.

        Each sample gains `pred_pts_seg`, (K, N) log probabilities in `pts_seg_logits`, and
        `pred_frames`: a uint8 label image for each frame's name, at the size of its truth or else
        of its image. With `tta`, the voted prediction is a data sample of its own in `tta`.
        """
        for index, sample in enumerate(samples):
            scene = batch.scenes(index, index + 1)
            points, views = self.probabilities(scene)
            _record(sample, sample, points, views)
            for turn, mirrored in _turns(scene, self.tta):
                more_points, more_views = self.probabilities(turn)
                points, views = (
                    points + more_points,
                    views + (more_views.flip(3) if mirrored else more_views),
                )
            if self.tta:
                sample.tta = Det3DDataSample()
                _record(sample.tta, sample, points / (self.tta + 1), views)
        return samples

    def probabilities(self, scene: SceneBatch) -> tuple[Tensor, Tensor]:
        """One scene's class probabilities: (N, K) for its points, (V, K, h, w) for its views."""
        passes = max(-(-len(scene.images) // self.views_per_pass), 1)
        voxels: Tensor | int = 0
        views = []
        for part in range(passes):
            start, stop = (len(scene.images) * edge // passes for edge in (part, part + 1))
            prepared = self.data_preprocessor.prepare(scene.views(start, stop))
            voxel_logits, view_logits = self.encode_decode(prepared.inputs)
            weight = voxel_logits.new_full((len(voxel_logits), 1), UNSEEN_WEIGHT)
            weight[prepared.inputs.pairs.voxel] = 1
            voxels = voxels + weight * voxel_logits.softmax(1)
            views.append(view_logits[: stop - start].softmax(1))
        assert isinstance(voxels, Tensor)
        return (voxels / voxels.sum(1, keepdim=True))[prepared.voxel], torch.cat(views)


def _turns(scene: SceneBatch, count: int) -> Iterator[tuple[SceneBatch, bool]]:
    """`count` copies turned evenly about z, and whether each is mirrored, as every other one is."""
    for index in range(1, count + 1):
        angle, side = 2 * pi * index / (count + 1), (-1) ** index
        motion = [
            [side * cos(angle), -sin(angle), 0, 0],
            [side * sin(angle), cos(angle), 0, 0],
            [0, 0, 1, 0],
        ]
        turned = replace(scene, motion=scene.motion.new_tensor([motion]))
        yield (turned.mirrored(), True) if side < 0 else (turned, False)


def _record(
    result: Det3DDataSample, sample: Det3DDataSample, points: Tensor, views: Tensor
) -> None:
    """Store a scene's probabilities in `result`, for the points and frames that `sample` lists."""
    if sample.usable is not None:
        # A point that could not be voxelised keeps its place, and gets the scene's average.
        usable, points = points, points.mean(0).repeat(len(sample.usable), 1)
        points[sample.usable.to(points.device)] = usable
    result.pred_pts_seg = PointData(pts_semantic_mask=points.argmax(1))
    result.pts_seg_logits = PointData(pts_seg_logits=points.log().T)
    result.pred_frames = {}
    for (name, (width, height)), probs in zip(sample.frames, views.split(1), strict=False):
        size = sample.gt_frames[name].shape if name in sample.gt_frames else (height, width)
        result.pred_frames[name] = resize(probs, tuple(size))[0].max(0).indices.byte().cpu()
