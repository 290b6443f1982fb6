"""A teacher and a rule, as one function from scenes to the targets of their points and pixels."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from mmdet3d.structures import Det3DDataSample
from mmengine.dataset import Compose
from mmengine.runner import Runner
from scipy.spatial import KDTree
from torch import Tensor, nn

from pdnet.datasets.batch import PseudoLabels, SceneBatch
from pdnet.datasets.learnt_fields import Learnt, fitted, learnt_from
from pdnet.datasets.stock import PackStockInputs
from pdnet.engine.graphs import Replay
from pdnet.engine.teacher import student_of, teacher_of
from pdnet.errors import InputError
from pdnet.formats.checkpoint import find_checkpoint
from pdnet.inference.restore import Restored, restore_model
from pdnet.models.inputs import Inputs, PerModality
from pdnet.models.pseudo_labels import Rule
from pdnet.models.segmentors.base import SceneSegmentor
from pdnet.models.segmentors.scan import ScanSegmentor
from pdnet.models.staging import Staging
from pdnet.scenes import Scene
from pdnet.tree import map_tensors

_REMEMBERED = 10_000_000  # places whose probabilities a `ScanLabeller` holds

Labeller = Callable[[SceneBatch], PseudoLabels]
"""Takes scenes that are on the device."""


class SceneLabeller:
    """One of our segmentors as the teacher.

    Args:
        model: The teacher.
        rule: Judges its voxels and pixels.
        label_stride: That of the student's label grid. None if the student takes no pixel targets.
        staging: If given, and the model allows it, network and rule run as a CUDA graph.
    """

    def __init__(
        self,
        model: SceneSegmentor,
        rule: Rule,
        label_stride: int | None,
        staging: Staging | None = None,
    ) -> None:
        self.model, self.rule = model, rule
        self.layout = replace(model.layout, label_stride=label_stride or model.layout.label_stride)
        self.labels_pixels = model.sees_images and label_stride is not None
        self.staging = staging if staging and model.capturable else None
        self._judge: Callable[[Inputs], PerModality] = (
            Replay(self.judge) if self.staging else self.judge
        )

    def __call__(self, scenes: SceneBatch) -> PseudoLabels:
        scenes = scenes if self.model.sees_images else scenes.without_views()
        prepared = self.model.data_preprocessor.prepare(scenes, self.layout, self.staging)
        with _evaluating(self.model):
            targets = self._judge(prepared.inputs)
        points = _compact(targets.voxels)[prepared.voxel]
        has_pixels = self.labels_pixels and len(scenes.images)  # else it was shown a blank view
        return PseudoLabels(points, targets.pixels if has_pixels else points[:0])

    def judge(self, inputs: Inputs) -> PerModality:
        """The targets of the teacher's own voxels and pixels, without a wait for the device."""
        probs = map_tensors(Tensor.exp, self.model.log_probabilities(inputs))
        return self.rule(probs, inputs.pairs if self.model.sees_images else None)


class StockLabeller:
    """One of mmdetection3d's own segmentors as the teacher, through its `test_step`."""

    def __init__(self, model: Any, rule: Rule, pipeline: Compose) -> None:
        self.model, self.rule, self.pack = model, rule, pipeline.transforms[-1]
        if not isinstance(self.pack, PackStockInputs):
            raise InputError("a stock segmentor's pipeline must end with PackStockInputs")

    def __call__(self, scenes: SceneBatch) -> PseudoLabels:
        clouds = [self.pack.points(scenes.scenes(i, i + 1)) for i in range(len(scenes))]
        data = dict(inputs=dict(points=clouds), data_samples=[Det3DDataSample() for _ in clouds])
        with _evaluating(self.model):
            results = self.model.test_step(data)
        probs = torch.cat([each.pts_seg_logits.pts_seg_logits.T.softmax(1) for each in results])
        points = _compact(self.rule(PerModality(probs, probs[:0]), None).voxels)
        return PseudoLabels(points, points[:0])


class ScanLabeller:
    """A model of whole scans as the teacher. It labels each scene once, whatever part is shown."""

    def __init__(self, model: ScanSegmentor, rule: Rule, learnt: Learnt) -> None:
        self.model, self.rule, self.learnt = model, rule, learnt
        self._known: dict[Path, tuple[KDTree, Tensor]] = {}

    def __call__(self, scenes: SceneBatch) -> PseudoLabels:
        assert scenes.places is not None
        parts = []
        for place, xyz in zip(scenes.places, scenes.xyz.split(scenes.point_counts), strict=True):
            tree, probabilities = self._labelled(place.scene)
            parts.append(probabilities[tree.query(xyz.cpu().numpy() + place.origin)[1]])
        probs = torch.cat(parts).to(scenes.xyz)
        points = _compact(self.rule(PerModality(probs, probs[:0]), None).voxels)
        return PseudoLabels(points, points[:0])

    def _labelled(self, scene: Scene) -> tuple[KDTree, Tensor]:
        if (found := self._known.pop(scene.path, None)) is None:
            cloud = fitted(scene.read_cloud(labels=False), scene, self.learnt)
            xyz, probabilities = self.model.sampled(scene, cloud)
            found = KDTree(xyz), probabilities.half().cpu()
        self._known[scene.path] = found
        while sum(tree.n for tree, _ in self._known.values()) > max(_REMEMBERED, found[0].n):
            del self._known[next(iter(self._known))]
        return found


def build_labeller(runner: Runner, teacher: str, rule: Rule, staging: Staging | None) -> Labeller:
    """The labeller for the runner's student. See `TeachingHook` for what `teacher` may be."""
    student: Any = student_of(runner)
    model, pipeline = student, runner.train_dataloader.dataset.pipeline
    if teacher == 'average':
        model = teacher_of(runner)
    elif teacher != 'student':
        stored = _stored_teacher(runner, teacher, student.data_preprocessor.device)
        model, pipeline = stored.model, stored.pipeline
        if isinstance(model, ScanSegmentor):
            return ScanLabeller(model, rule, stored.learnt)
    if not isinstance(model, SceneSegmentor):
        return StockLabeller(model, rule, pipeline)
    takes_pixels = isinstance(student, SceneSegmentor) and student.sees_images
    stride = student.layout.label_stride if takes_pixels else None
    return SceneLabeller(model, rule, stride, staging)


def _stored_teacher(runner: Runner, path: str, device: torch.device) -> Restored:
    """A checkpoint, if it can make sense of this run's batches."""
    if not find_checkpoint(path).is_file():
        raise InputError(f"the teacher is 'average', 'student' or a checkpoint; {path} is no file")
    dataset = runner.train_dataloader.dataset
    teacher = restore_model(path, device)
    if teacher.classes != (classes := tuple(dataset.metainfo['classes'])):
        raise InputError(
            f'the teacher {path} has the classes {", ".join(teacher.classes)}, and this run '
            f'{", ".join(classes)}; they must be the same, in the same order'
        )
    if isinstance(teacher.model, ScanSegmentor):  # which reads the scenes for itself
        return teacher
    for field, needed in teacher.learnt.items():
        if needed != learnt_from(dataset.scenes, [field])[field]:
            how, does = ('with', 'lack') if needed else ('without', 'have')
            raise InputError(
                f'the teacher {path} was trained {how} {field}, which these scenes {does}'
            )
    ours, theirs = dataset.pipeline.transforms[0], teacher.pipeline.transforms[0]
    if ours.centre != theirs.centre:
        raise InputError(
            f'the teacher {path} needs LoadScene(centre={theirs.centre}) in the training pipeline'
        )
    if isinstance(teacher.model, SceneSegmentor) and teacher.model.sees_images:
        wanted = f'LoadScene(image_size={theirs.image_size}, views=3) in the training pipeline'
        if ours.views == 0:
            raise InputError(f'the teacher {path} sees images, so it needs {wanted}')
        if ours.image_size != theirs.image_size:
            runner.logger.warning(f'The teacher {path} knows another image size; try {wanted}.')
    return teacher


@contextmanager
def _evaluating(model: nn.Module) -> Iterator[None]:
    """For a student that teaches itself. Any other teacher is in eval mode for good."""
    if not model.training:
        yield
        return
    model.eval()
    try:
        yield
    finally:
        model.train()


def _compact(targets: Tensor) -> Tensor:
    """Labels as bytes, like true ones."""
    return targets if targets.is_floating_point() else targets.byte()
