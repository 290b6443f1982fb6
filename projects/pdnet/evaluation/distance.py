"""mIoU by distance from the sensor (section 2.1 of ProtoTransfer's supplement)."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from prettytable import PrettyTable
from torch import Tensor

from pdnet.errors import InputError
from pdnet.evaluation.scores import confusion_matrix, score
from pdnet.scenes import IGNORE


@dataclass(frozen=True)
class DistanceBands:
    """Shells around the origin of a scene's coordinates, which for a sweep is its sensor.

    The first starts at 0 m and the last has no end. A point on an edge is in the farther one.
    """

    edges: Sequence[float]

    def __post_init__(self) -> None:
        if not all(near < far for near, far in pairwise([0, *self.edges])):
            raise InputError(f'distances must be positive and increasing, not {self.edges}')

    @property
    def names(self) -> list[str]:
        closed = [f'{near:g}-{far:g}' for near, far in pairwise([0, *self.edges])]
        return [*closed, f'{self.edges[-1]:g}+']

    def count_sample(self, sample: Mapping[str, Any], num_classes: int) -> dict[str, Tensor]:
        """(bands, K, K) confusion matrices of a predicted sample: '3d', and perhaps '3d_tta'."""
        cloud = sample['scene'].read_cloud(labels=False)
        distance = np.linalg.norm(cloud.xyz + cloud.origin, axis=1)
        band = torch.from_numpy(np.digitize(distance, self.edges))
        truth = sample['gt_pts_seg']['pts_semantic_mask'].cpu()
        parts = [truth.masked_fill(band != index, IGNORE) for index in range(len(self.names))]

        def count(result: Mapping[str, Any]) -> Tensor:
            predicted = result['pred_pts_seg']['pts_semantic_mask']
            return torch.stack([confusion_matrix(part, predicted, num_classes) for part in parts])

        results = {'3d': sample, '3d_tta': sample.get('tta')}
        return {name: count(result) for name, result in results.items() if result is not None}

    def summarise(self, counts: Tensor) -> dict[str, dict[str, Any]]:
        """Each band's labelled points, and its mIoU over the classes present or predicted there."""
        return {
            name: dict(
                points=int(confusion.sum()),
                mIoU=score(confusion).summary()['mIoU'] if confusion.any() else None,
            )
            for name, confusion in zip(self.names, counts, strict=True)
        }


Curves = Mapping[str, Mapping[str, Mapping[str, Any]]]
"""A `DistanceBands.summarise` for each of several predictions, by name."""


def distance_table(curves: Curves) -> PrettyTable:
    """One row a band, and one column of mIoU a curve."""
    bands = next(iter(curves.values()))
    table = PrettyTable()
    table.add_column('metres', list(bands), align='l')
    table.add_column('points', [f'{band["points"]:,}' for band in bands.values()], align='r')
    for name, curve in curves.items():
        cells = ['-' if math.isnan(value) else f'{value:.2f}' for value in _mious(curve)]
        table.add_column(f'{name} mIoU', cells, align='r')
    return table


def plot_distances(curves: Curves, path: str | Path) -> None:
    """Draw one line a curve into an image file."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 4), layout='constrained')
    axes = figure.subplots()
    for name, curve in curves.items():
        axes.plot(list(curve), _mious(curve), marker='o', label=name)
    axes.set(xlabel='distance from the sensor (m)', ylabel='mIoU (%)')
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=120)


def _mious(curve: Mapping[str, Mapping[str, Any]]) -> list[float]:
    return [math.nan if band['mIoU'] is None else band['mIoU'] for band in curve.values()]
