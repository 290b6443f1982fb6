"""How well the quick model does on labels that it was not given."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from pdnet.datasets.blocks import choose_blocks
from pdnet.evaluation.scores import Scores, confusion_matrix, score
from pdnet.labelling.examples import Examples
from pdnet.labelling.kernel import kernel
from pdnet.labelling.learner import Learner
from pdnet.labelling.ridge import MOST_CLICKS, fit_clicks, widened
from pdnet.scenes import IGNORE, Cloud, Scene

_FOLDS = 10
_ALIKE = 0.85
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
        cloud = _unclicked(scans.scenes[scene])
        if blocks := choose_blocks(cloud):
            trial.forget_clicks(scene)  # some may lie in the blocks
            trial.resample(scene, blocks.outside(cloud))
            scored[scene] = blocks.inside
    if scored and (total := _confusion(trial, scored)).any():
        yield HeldBack('held-back blocks of the labelled clouds', score(total))


def on_clicks(learner: Learner) -> Iterator[HeldBack]:
    """The clicks of each area, by a fit to the others. No neighbours smooth these labels."""
    clicks, classes = learner.clicks, learner.classes
    if not clicks or not _FOLDS <= len(clicks) <= MOST_CLICKS:
        return
    folds = clicks.row.new_tensor(_areas(clicks) % _FOLDS)
    if len(folds.unique()) < 2:
        return
    trial = learner.without([])
    for scene in trial.labelled:
        if trial.scans.scenes[scene].read_clicks():
            trial.resample(scene, _unclicked(trial.scans.scenes[scene]))
    prior, total = trial.fit()[0], torch.zeros(classes, classes, dtype=torch.long)
    for fold in folds.unique():
        held = clicks[folds == fold]
        scores = fit_clicks(clicks[folds != fold], classes, prior)(held.features)
        scores += widened(prior(held.features), classes) if prior else 0
        total += confusion_matrix(held.label, scores.argmax(1), classes)
    yield HeldBack(f'{len(clicks):,} clicks, each held back with those near it', score(total))


def _unclicked(scene: Scene) -> Cloud:
    """With the labels that owe nothing to its clicks, which an export puts into a cloud."""
    cloud = scene.read_given()
    labels = cloud.labels.copy()
    labels[scene.find_clicks(cloud)[0]] = IGNORE
    return replace(cloud, labels=labels)


def _areas(clicks: Examples) -> np.ndarray:
    """(C,) numbers in no order. The clicks of a box would give each other away, and share one."""
    scene, label = clicks.features.scene.cpu().numpy(), clicks.label.cpu().numpy()
    # A box gives clicks of one class, one after the other, that are all much alike.
    alike = kernel(clicks.features, clicks.features).diagonal(1).cpu().numpy() > _ALIKE
    joined = alike & (np.diff(scene) == 0) & (np.diff(label) == 0)
    area = np.append(0, (~joined).cumsum())
    return np.random.RandomState(0).permutation(area[-1] + 1)[area]


def _confusion(learner: Learner, scored: Mapping[str, Callable[[Cloud], Cloud]]) -> Tensor:
    total = torch.zeros(learner.classes, learner.classes, dtype=torch.long)
    for scene in learner.scans.counting(list(scored)):
        if result := learner.label(scene):
            truth = scored[scene](learner.scans.scenes[scene].read_given()).labels
            total += confusion_matrix(torch.from_numpy(truth), result.labels(), learner.classes)
    return total
