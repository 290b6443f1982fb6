"""How well the quick model does on labels that it was not given."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pdnet.datasets.blocks import choose_blocks
from pdnet.evaluation.scores import Scores, confusion_matrix, score
from pdnet.labelling.examples import sample_labels
from pdnet.labelling.learner import Learner
from pdnet.labelling.ridge import MOST_CLICKS, fit_clicks, widened
from pdnet.scenes import Cloud

_FOLDS = 10
_MOST_SCORED = 40  # scenes


@dataclass(frozen=True)
class HeldBack:
    """Scores in percent, and what they are of."""

    what: str
    scores: Scores

    def __str__(self) -> str:
        figures = ', '.join(f'{value:.1f} {key}' for key, value in self.scores.summary().items())
        return f'On {self.what}: {figures}'


def on_scenes(learner: Learner, scenes: list[str]) -> Iterator[HeldBack]:
    """Of a fit without these scenes' labels and clicks."""
    trial = learner.without(scenes)
    scenes = scenes[:: -(-len(scenes) // _MOST_SCORED)]
    total = _confusion(trial, dict.fromkeys(scenes, lambda cloud: cloud))
    if total.any():
        yield HeldBack(f'{len(scenes)} held-back scene{"s" * (len(scenes) > 1)}', score(total))


def on_blocks(learner: Learner) -> Iterator[HeldBack]:
    """Of a fit without a fifth of each cloud's labels, which lie together."""
    ids, scans = list(learner.sample_labels()), learner.scans
    trial, scored = learner.without([]), {}
    for scene in ids[:: max(-(-len(ids) // _MOST_SCORED), 1)]:
        cloud = scans.scenes[scene].read_cloud(clicks=False)
        if blocks := choose_blocks(cloud):
            trial.forget_clicks(scene)  # some may lie in the blocks
            most = len(learner.labels[scene])
            trial.labels[scene] = sample_labels(
                scans[scene].description, blocks.outside(cloud), most
            )
            scored[scene] = blocks.inside
    if scored and (total := _confusion(trial, scored)).any():
        yield HeldBack('held-back blocks of the labelled clouds', score(total))


def on_clicks(learner: Learner) -> Iterator[HeldBack]:
    """Each tenth of the clicks, by a fit to the others. No neighbours smooth these labels."""
    clicks, classes = learner.clicks, learner.classes
    if not clicks or not _FOLDS <= len(clicks) <= MOST_CLICKS:
        return
    prior, total = learner.fit()[0], torch.zeros(classes, classes, dtype=torch.long)
    folds = clicks.row.new_tensor(np.random.RandomState(0).permutation(len(clicks)) % _FOLDS)
    for fold in range(_FOLDS):
        held = clicks[folds == fold]
        scores = fit_clicks(clicks[folds != fold], classes, prior)(held.features)
        scores += widened(prior(held.features), classes) if prior else 0
        total += confusion_matrix(held.label, scores.argmax(1), classes)
    yield HeldBack(f'{len(clicks):,} clicks, each held back in turn', score(total))


def _confusion(learner: Learner, scored: Mapping[str, Callable[[Cloud], Cloud]]) -> Tensor:
    total = torch.zeros(learner.classes, learner.classes, dtype=torch.long)
    for scene in learner.scans.counting(list(scored)):
        if result := learner.label(scene):
            truth = scored[scene](learner.scans.scenes[scene].read_cloud()).labels
            total += confusion_matrix(torch.from_numpy(truth), result.labels(), learner.classes)
    return total
