"""Labelled supervoxels, from clicks or from a cloud's own labels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pdnet.labelling.description import Description
from pdnet.labelling.kernel import Features
from pdnet.scenes import IGNORE, Cloud


@dataclass(frozen=True)
class Examples:
    features: Features
    row: Tensor  # (n,) each one's place in its scene's description
    xyz: Tensor  # (n, 3) float64 world coordinates of a point in it, on the CPU
    label: Tensor  # (n,)
    points: Tensor  # (n,) how many labelled points it stands for

    def __len__(self) -> int:
        return len(self.label)

    def __getitem__(self, rows: Tensor) -> 'Examples':
        xyz, rows = self.xyz[rows.cpu()], rows.to(self.row.device)
        return Examples(
            self.features[rows], self.row[rows], xyz, self.label[rows], self.points[rows]
        )

    @classmethod
    def join(cls, parts: Sequence['Examples']) -> 'Examples':
        features, *rest = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(Features.join(features), *map(torch.cat, rest))

    @classmethod
    def at(
        cls,
        description: Description,
        cloud: Cloud,
        points: np.ndarray,
        labels: np.ndarray,
        counts: np.ndarray | None = None,
    ) -> 'Examples':
        """The supervoxels of these usable points."""
        group = description.group
        row = group[torch.as_tensor(points, device=group.device)].long()
        xyz = torch.from_numpy(cloud.xyz[points] + cloud.origin)
        weights = description.features.shape.new_tensor(
            np.ones(len(row)) if counts is None else counts
        )
        return cls(description.features[row], row, xyz, row.new_tensor(labels), weights)


def sample_labels(description: Description, cloud: Cloud, most: int) -> Examples:
    """About `most` examples at most, which stand for all of a cloud's labels.

    Rare classes get more than their share of them.
    """
    group = description.group.cpu().numpy()
    points = np.flatnonzero((cloud.labels != IGNORE) & (group < len(description)))
    pairs = group[points].astype(np.int64) << 8 | cloud.labels[points]
    _, first, counts = np.unique(pairs, return_index=True, return_counts=True)
    points = points[first]
    labels = cloud.labels[points]
    chance = np.ones(len(points))
    if len(points) > most:
        chance = counts / np.bincount(labels, counts)[labels] ** 0.5
        chance = (chance * most / chance.sum()).clip(max=1)
    taken = np.diff(np.floor(chance.cumsum() + 0.5), prepend=0) > 0  # evenly spread over the scan
    return Examples.at(description, cloud, points[taken], labels[taken], (counts / chance)[taken])
