"""The hook behind Pi-Model (Laine and Aila) and Mean Teacher (Tarvainen and Valpola)."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from mmdet3d.registry import HOOKS
from mmengine.dataset import Compose
from mmengine.hooks import Hook
from mmengine.runner import Runner

from pdnet.datasets.batch import PseudoLabels, SceneBatch
from pdnet.engine.graphs import Replay
from pdnet.engine.teacher import teacher_of
from pdnet.models.inputs import Inputs, PerModality
from pdnet.models.staging import Staging

_MAPS = ('motion', 'colour_jitter', 'image_jitter')


@HOOKS.register_module()
class SoftTargetHook(Hook):
    """Attaches the teacher's class probabilities for a batch's unlabelled points and pixels.

    It takes the place of `PLOHook`, in a model whose `loss_pseudo` is a `SoftTargetLoss`.

    Args:
        pipeline: Draws the teacher's own motion and colour jitter. The views keep the student's
            geometry, so that their pixels correspond.
    """

    def __init__(self, pipeline: Sequence[dict] = ()) -> None:
        self.pipeline = Compose(pipeline)

    def before_train(self, runner: Runner) -> None:
        self.teacher: Any = teacher_of(runner)
        score: Any = self.teacher.log_probabilities
        graphed = runner.train_loop.graphed
        self.staging = Staging() if graphed else None
        self._score: Callable[[Inputs], PerModality] = Replay(score) if graphed else score

    @torch.no_grad()
    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: dict[str, Any]) -> None:
        batch = data_batch['inputs']
        if all(batch.labelled):
            return
        # The last number keeps this stream apart from those that augment the student's scenes.
        rng = np.random.default_rng([runner.seed, batch_idx, runner.rank, 1])
        preprocessor = self.teacher.data_preprocessor
        unlabelled = preprocessor.upload(self.redraw(batch.unlabelled(), rng), self.staging)
        prepared = preprocessor.prepare(unlabelled, self.staging)
        scores = self._score(prepared.inputs)
        pixels = scores.pixels if len(unlabelled.images) else scores.pixels[:0]
        pseudo = PseudoLabels(scores.voxels.exp()[prepared.voxel], pixels.exp())
        data_batch['inputs'] = replace(batch, pseudo=pseudo)

    def redraw(self, batch: SceneBatch, rng: np.random.Generator) -> SceneBatch:
        """The same points and views under the teacher's augmentation."""
        batch = batch.plain().unmixed()
        scenes = [batch.scenes(index, index + 1) for index in range(len(batch))]
        drawn = [self.pipeline(dict(inputs=scene, rng=rng))['inputs'] for scene in scenes]
        maps: dict[str, Any] = {
            name: torch.cat([getattr(scene, name) for scene in drawn]) for name in _MAPS
        }
        return replace(batch, **maps)
