"""Pseudo labels for mmdetection3d's own points-only segmentors."""

from typing import Any

import torch
from mmdet3d.registry import HOOKS
from mmengine.hooks import Hook
from mmengine.runner import Runner

from pdnet.engine.teacher import teacher_of
from pdnet.models.pseudo_labels import confident_labels
from pdnet.scenes import IGNORE


@HOOKS.register_module()
class SelfTrainingHook(Hook):
    """Writes the teacher's confident labels where a segmentor's loss looks for the truth.

    It works on the batches of `PackStockInputs`, and uses only the segmentor's `test_step`. The log
    gains `kept_3d`, the share of unlabelled points that get a label.

    Args:
        threshold: The probability that a label must exceed.
    """

    def __init__(self, threshold: float = 0.9) -> None:
        self.threshold = threshold

    def before_train(self, runner: Runner) -> None:
        self.teacher: Any = teacher_of(runner)

    @torch.no_grad()
    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: dict[str, Any]) -> None:
        first = sum(sample.labelled for sample in data_batch['data_samples'])
        unlabelled = data_batch['data_samples'][first:]
        if not unlabelled:
            return
        inputs = {name: values[first:] for name, values in data_batch['inputs'].items()}
        copies = [sample.clone() for sample in unlabelled]
        results = self.teacher.test_step(dict(inputs=inputs, data_samples=copies))
        labels = [
            confident_labels(result.pts_seg_logits.pts_seg_logits.T.softmax(1), self.threshold)
            for result in results
        ]
        for sample, mask in zip(unlabelled, labels, strict=True):
            sample.gt_pts_seg.pts_semantic_mask = mask
        data_batch['log'] = dict(kept_3d=(torch.cat(labels) != IGNORE).float().mean())
