"""Checks that run before the first step, so that a fault does not cost a long run."""

import numpy as np
import torch
from mmdet3d.registry import HOOKS
from mmengine.hooks import Hook
from mmengine.runner import Runner

from pdnet.engine.teacher import student_of
from pdnet.errors import InputError
from pdnet.scenes.check import diagnose

MIN_SEEN_SHARE = 0.002
"""Even wrong poses link a few points by chance. One right view of a room sees 3% or more."""


@HOOKS.register_module()
class LinkCheckHook(Hook):
    """Refuses to train when the views see none of the points, as happens with wrong poses.

    Args:
        scenes: How many training scenes with frames to try. 0 suits a model that trains
            without images.
    """

    def __init__(self, scenes: int = 8) -> None:
        self.scenes = scenes

    @torch.no_grad()
    def before_train(self, runner: Runner) -> None:
        if not self.scenes:
            return
        dataset = runner.train_dataloader.dataset
        preprocessor = student_of(runner).data_preprocessor
        order = np.random.default_rng(0).permutation(len(dataset)).tolist()
        tried = []
        for place in (place for place in order if dataset.scenes[place].frames):
            batch = preprocessor.upload(dataset[place]['inputs'])
            if len(preprocessor.link(batch).point) > MIN_SEEN_SHARE * len(batch.xyz):
                return
            tried.append(dataset.scenes[place])
            if len(tried) == self.scenes:
                break
        if not tried:
            raise InputError(
                'no training scene has a usable frame. `pdnet check` shows what is missing.'
            )
        causes = '; '.join(diagnose(tried[0])) or 'its views see almost none of its points'
        raise InputError(
            f'the training scenes link to no image. In {tried[0].id}: {causes}. '
            '`pdnet check` shows every scene.'
        )
