"""The hook that gives unlabelled scenes their pseudo labels."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from mmdet3d.registry import HOOKS
from mmengine.hooks import Hook
from mmengine.runner import Runner
from torch import Tensor

from pdnet.datasets.batch import PseudoLabels
from pdnet.engine.graphs import Replay
from pdnet.engine.teacher import teacher_of
from pdnet.errors import InputError
from pdnet.models.inputs import Inputs, PerModality
from pdnet.models.pseudo_labels import (
    confident_labels,
    optimise_pixel_labels,
    optimise_voxel_labels,
)
from pdnet.models.staging import Staging
from pdnet.scenes import IGNORE
from pdnet.tree import map_tensors


@HOOKS.register_module()
class PLOHook(Hook):
    """Runs the teacher on a batch's unlabelled scenes and attaches optimised pseudo labels.

    Labels are attached by point and pixel, so teacher and student may see different augmentations.
    The log gains `kept_3d` and `kept_2d`, the shares of points and pixels that keep their label.

    Args:
        threshold: The paper's t_conf.
        cross_modal: Also keep the labels that the other modality agrees with (Eq. 5 and 6).
        keep_unpaired: Keep confident labels of voxels that no view sees, which the paper leaves
            open.
        window: The odd width, in cells of the label grid, over which Eq. 6 spreads projected
            labels.
        augment: Show the teacher the student's motion and colour jitter.
    """

    def __init__(
        self,
        threshold: float = 0.9,
        cross_modal: bool = True,
        keep_unpaired: bool = True,
        window: int = 5,
        augment: bool = True,
    ) -> None:
        if window % 2 == 0:
            raise InputError(f"PLOHook's window must be odd, not {window}")
        self.threshold = threshold
        self.cross_modal = cross_modal
        self.keep_unpaired = keep_unpaired
        self.window = window
        self.augment = augment

    def before_train(self, runner: Runner) -> None:
        self.teacher: Any = teacher_of(runner)
        graphed = runner.train_loop.graphed
        self.staging = Staging() if graphed else None
        self._label: Callable[[Inputs], PerModality] = Replay(self.label) if graphed else self.label

    @torch.no_grad()
    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: dict[str, Any]) -> None:
        if all(data_batch['inputs'].labelled):
            return
        preprocessor = self.teacher.data_preprocessor
        batch = preprocessor.upload(data_batch['inputs'], self.staging)
        unlabelled = batch.unlabelled().unmixed()
        prepared = preprocessor.prepare(unlabelled, self.staging, self.augment)
        labels = self._label(prepared.inputs)
        pixels = labels.pixels if len(unlabelled.images) else labels.pixels[:0]
        pseudo = PseudoLabels(labels.voxels.byte()[prepared.voxel], pixels)
        data_batch['inputs'] = replace(batch, pseudo=pseudo)
        data_batch['log'] = dict(kept_3d=_kept(pseudo.points), kept_2d=_kept(pseudo.pixels))

    def label(self, inputs: Inputs) -> PerModality:
        """The teacher's labels of voxels and pixels, with `IGNORE` for those deleted."""
        probs = map_tensors(Tensor.exp, self.teacher.log_probabilities(inputs))
        if not self.cross_modal:
            return map_tensors(lambda each: confident_labels(each, self.threshold), probs)
        return PerModality(
            optimise_voxel_labels(probs, inputs.pairs, self.threshold, self.keep_unpaired),
            optimise_pixel_labels(probs, inputs.pairs, self.threshold, self.window),
        )


def _kept(labels: Tensor) -> Tensor:
    return (labels != IGNORE).sum() / max(len(labels), 1)
