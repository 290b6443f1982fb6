"""One scan's scores, from what is kept of the last time, so that a click costs one new column."""

import torch
from torch import Tensor

from pdnet.labelling.kernel import Features, blocks
from pdnet.labelling.ridge import Scorer, weighted_likeness, widened

_BYTES = 2e9  # of columns. The likeness to any further clicks is worked out each time
_PAGE = 128  # columns that are allocated together


class Likeness:
    """Keeps the scores from the labels, and each supervoxel's likeness to each clicked one."""

    taught: Tensor  # (S,) the best class by the labels alone, once there are any

    def __init__(self, features: Features) -> None:
        self.features = features
        self._prior: tuple[Scorer, Tensor] | None = None
        self._pages: list[Tensor] = []  # (_PAGE, S) each
        self._slots: dict[tuple[int, int], int] = {}  # by the clicked scene and supervoxel

    def scores(self, prior: Scorer | None, added: Scorer | None, classes: int) -> Tensor:
        """(S, K) the sum of both."""
        total = self.features.shape.new_zeros(classes, len(self.features))
        if added:
            self._add(added, total)
        scores = total.T.contiguous()
        if prior:
            if self._prior is None or self._prior[0] is not prior:
                self._prior = prior, prior(self.features)
                self.taught = self._prior[1].max(1).indices
            scores += widened(self._prior[1], classes)
        return scores

    def _add(self, scorer: Scorer, total: Tensor) -> None:
        anchors = scorer.anchors
        keys = list(zip(anchors.features.scene.tolist(), anchors.row.tolist(), strict=True))
        self._keep(keys, anchors.features)
        slot = anchors.row.new_tensor([self._slots.get(key, -1) for key in keys])
        kept = slot >= 0
        weights = total.new_zeros(_PAGE * len(self._pages), len(total))
        weights.index_add_(0, slot[kept], scorer.weights[kept])
        for page, part in zip(self._pages, weights.split(_PAGE), strict=False):
            total.addmm_(part.T, page)
        if not kept.all():
            total += weighted_likeness(
                self.features, anchors.features[~kept], scorer.weights[~kept]
            ).T

    def _keep(self, keys: list[tuple[int, int]], anchors: Features) -> None:
        """Give up the columns of clicks that are gone, and make those of new ones."""
        places = {key: place for place, key in enumerate(keys)}
        self._slots = {key: slot for key, slot in self._slots.items() if key in places}
        most = min(int(_BYTES / (4 * _PAGE * len(self.features))), -(-len(places) // _PAGE))
        while len(self._pages) < most:
            self._pages.append(self.features.shape.new_zeros(_PAGE, len(self.features)))
        free = sorted(set(range(_PAGE * len(self._pages))) - set(self._slots.values()))
        new = dict(zip([key for key in places if key not in self._slots], free, strict=False))
        if not new:
            return
        slots = anchors.scene.new_tensor(list(new.values()), dtype=torch.long)
        pages = [
            (page, (slots // _PAGE == page).nonzero()[:, 0]) for page in (slots // _PAGE).unique()
        ]
        columns = anchors[slots.new_tensor([places[key] for key in new])]
        for part, block in blocks(self.features, columns):
            for page, rows in pages:
                self._pages[page][slots[rows] % _PAGE, part] = block.T[rows]
        self._slots |= new
