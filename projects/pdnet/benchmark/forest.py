"""Shape features and a random forest, the method of OpenPointClass and of CloudCompare's 3DMASC."""

from collections.abc import Iterator, Sequence

import numpy as np
from sklearn.ensemble import RandomForestClassifier

from pdnet.benchmark.protocols import Clicks
from pdnet.labelling.supervoxels import averaging, cells_of
from pdnet.scenes import Scene
from pdnet.scenes.scale import measure_scale
from pdnet.scenes.shape import heights, neighbourhoods

_SCALES = (1, 2, 4, 8, 16)  # voxels


class Forest:
    """On voxels: heights, and at five scales the form of the surface and the mean colour."""

    def __init__(self, scenes: Sequence[Scene]) -> None:
        self._scenes = {scene.id: _features(scene) for scene in scenes}

    def __call__(self, clicks: Clicks, scenes: Sequence[str]) -> Iterator[np.ndarray]:
        rows = [self._scenes[id][0][self._scenes[id][1][list(own)]] for id, own in clicks.items()]
        labels = [label for own in clicks.values() for label in own.values()]
        forest = RandomForestClassifier(50, max_depth=30, n_jobs=-1, random_state=0)
        forest.fit(np.concatenate(rows), labels)
        for features, voxel in map(self._scenes.__getitem__, scenes):
            yield forest.predict(features).astype(np.uint8)[voxel]


def _features(scene: Scene) -> tuple[np.ndarray, np.ndarray]:
    """(M, C) values, and each point's row."""
    cloud = scene.read_cloud(labels=False)
    size, xyz = measure_scale(cloud).voxel_size, cloud.xyz
    xyz = xyz if cloud.usable is None else np.where(cloud.usable[:, None], xyz, 0)
    mean = averaging(voxel := cells_of(xyz / size))
    xyz, colour = mean @ xyz, mean @ cloud.colour
    columns = [heights(xyz, size)]
    for scale in _SCALES:
        mean = averaging(cell := cells_of(xyz / (scale * size)))
        centres = mean @ xyz
        near = neighbourhoods(centres, np.ones(len(centres)), scale * size)
        form = abs(near.normal[:, 2]), near.linearity, near.scatter, near.spacing, mean @ colour
        columns += [np.column_stack(form)[cell], xyz[:, 2:] - centres[cell, 2:]]
    return np.hstack(columns).astype(np.float32), voxel
