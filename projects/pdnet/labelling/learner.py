"""The quick model while it is being taught: labels and clicks in, any scene's labels out."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from pdnet.labelling.asking import most_telling
from pdnet.labelling.examples import Examples, sample_labels
from pdnet.labelling.kernel import Features
from pdnet.labelling.likeness import Likeness
from pdnet.labelling.ridge import MOST_CLICKS, Scorer, fit_clicks, fit_labels, widened
from pdnet.labelling.scans import Scans
from pdnet.labelling.spreading import Labelling, Pins, likelihoods, spread
from pdnet.scenes import IGNORE, Cloud

_EXAMPLES = 60_000  # of all clouds' labels
_SWAYING = 0.8  # a score that only what is much like a click reaches
_POOL = 60_000  # supervoxels of all scenes, among which a click is asked for
_POOL_A_SCENE = 64, 12_000  # at least and at most


@dataclass(frozen=True)
class _Clicks:
    point: np.ndarray
    label: np.ndarray
    examples: Examples


class Learner:
    """Fits only when a result is asked for, and only what has changed.

    Args:
        scans: The scenes.
        classes: How many there are. It may be raised later.
        labelled: The scenes whose clouds' labels count. Those of the others are never read.
        anchors: How many of those labels the fit goes through, at most.
    """

    def __init__(
        self,
        scans: Scans,
        classes: int,
        labelled: Collection[str] = (),
        anchors: int = 1500,
    ) -> None:
        self.scans, self.classes, self.labelled = scans, classes, labelled
        self.anchors = anchors
        self.labels: dict[str, Examples] = {}  # by scene; filled in when they are first needed
        self._clicks: dict[str, _Clicks] = {}
        self._asked: list[Features] = []
        self._pools: dict[str, tuple[Tensor, Features]] = {}
        self._prior: tuple[list[Examples], Scorer | None] = ([], None)  # with what it was fitted to
        self._likeness: Likeness | None = None

    def set_clicks(self, scene: str, points: np.ndarray, labels: np.ndarray) -> None:
        """All of a scene's clicks: distinct, usable points of its cloud, and their classes."""
        old = self._clicks.get(scene)
        if not len(points):
            self.forget_clicks(scene)
        elif not (old and np.array_equal(old.point, points) and np.array_equal(old.label, labels)):
            scan = self.scans[scene]
            examples = Examples.at(scan.description, scan.cloud, points, labels)
            self._clicks[scene] = _Clicks(points, labels, examples)

    def forget_clicks(self, scene: str) -> None:
        self._clicks.pop(scene, None)

    def without(self, scenes: Collection[str]) -> 'Learner':
        """Another one, that knows nothing of these scenes."""
        self.sample_labels()
        labelled = [scene for scene in self.labelled if scene not in scenes]
        other = Learner(self.scans, self.classes, labelled, self.anchors)
        other.labels = {scene: self.labels[scene] for scene in labelled}
        other._clicks = {scene: own for scene, own in self._clicks.items() if scene not in scenes}
        return other

    @property
    def clicks(self) -> Examples | None:
        parts = [self._clicks[scene].examples for scene in sorted(self._clicks)]
        return Examples.join(parts) if parts else None

    def sample_labels(self) -> dict[str, Examples]:
        """By scene, for those of `labelled` that have any."""
        for scene in self.scans.counting([s for s in self.labelled if s not in self.labels]):
            self.resample(scene, self.scans.scenes[scene].read_cloud(clicks=False))
        return {scene: self.labels[scene] for scene in self.labelled if len(self.labels[scene])}

    def resample(self, scene: str, cloud: Cloud) -> None:
        """Take a labelled scene's examples from this cloud's labels."""
        most = max(_EXAMPLES // len(self.labelled), 1)
        self.labels[scene] = sample_labels(self.scans[scene].description, cloud, most)

    def fit(self) -> tuple[Scorer | None, Scorer | None]:
        """From the labels, and what the clicks add to that."""
        parts, clicks = list(self.sample_labels().values()), self.clicks
        source = list(parts)
        if clicks and len(clicks) > MOST_CLICKS:
            source += [each.examples for _, each in sorted(self._clicks.items())]
            share = float(torch.cat([each.points for each in parts or [clicks]]).mean())
            parts, clicks = [*parts, replace(clicks, points=share * clicks.points)], None
        if list(map(id, source)) != list(map(id, self._prior[0])):
            prior = fit_labels(Examples.join(parts), self.classes, self.anchors) if parts else None
            self._prior = source, prior
        prior = self._prior[1]
        return prior, fit_clicks(clicks, self.classes, prior) if clicks else None

    def scorer(self) -> Scorer | None:
        """Both parts of `fit` as one; None if there is nothing to learn from."""
        prior, added = self.fit()
        return prior + added if prior and added else prior or added

    def label(self, scene: str) -> Labelling | None:
        """Calls for the same scene as the last one cost little."""
        prior, added = self.fit()
        if not (parts := [each for each in (prior, added) if each]):
            return None
        description = self.scans[scene].description
        if self._likeness is None or self._likeness.features is not description.features:
            self._likeness = None  # before the next one takes its memory
            self._likeness = Likeness(description.features)
        scores = self._likeness.scores(prior, added, self.classes)
        own = self._clicks.get(scene)
        pinned = (own.point, own.label) if own else ((), ())
        pins = Pins(*(scores.new_tensor(each, dtype=torch.long) for each in pinned))
        result = spread(description, scores, self._known(parts), pins)
        if prior and added:
            best = scores.max(1)
            swayed = (best.indices != self._likeness.taught) & (best.values > _SWAYING)
            result = replace(result, swayed=torch.cat([swayed, swayed.new_zeros(1)]))
        return result

    def ask(self, scenes: Iterable[str], count: int) -> list[tuple[str, int]]:
        """The points of these scenes that are most worth a click. None is asked for twice."""
        pools = {scene: self._pool(scene) for scene in self.scans.counting(list(scenes))}
        pool = Features.join([features for _, features in pools.values()])
        scorer, clicks = self.scorer(), self.clicks
        present = None
        if scorer:
            present = likelihoods(widened(scorer(pool), self.classes), self._known([scorer]))
        settled = self._asked + ([clicks.features] if clicks else [])
        rows = most_telling(pool, present, Features.join(settled) if settled else None, count)
        self._asked.append(pool[pool.scene.new_tensor(rows, dtype=torch.long)])
        points, names = torch.cat([points for points, _ in pools.values()]), list(self.scans.scenes)
        return [(names[int(pool.scene[row])], int(points[row])) for row in rows]

    def _pool(self, scene: str) -> tuple[Tensor, Features]:
        """The middles and features of the supervoxels that a draw of a scene's points falls in."""
        if scene not in self._pools:
            description = self.scans[scene].description
            count = int(np.clip(_POOL // len(self.scans.scenes), *_POOL_A_SCENE))
            points = np.arange(len(description.group))
            if scene in self.labelled:  # then only its gaps, if it has any
                gaps = self.scans.scenes[scene].read_given().labels == IGNORE
                points = points[gaps] if gaps.any() else points
            points = points[np.random.RandomState(0).randint(len(points), size=count)]
            chosen = description.group[points].unique().long()
            chosen = chosen[chosen < len(description)]
            self._pools[scene] = description.middle[chosen], description.features[chosen]
        return self._pools[scene]

    def _known(self, parts: Iterable[Scorer]) -> Tensor:
        labels = torch.cat([each.anchors.label for each in parts])
        return labels.bincount(minlength=self.classes) > 0
