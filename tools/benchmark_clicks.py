"""Simulated clicks on the quick model, a forest and, if it is installed, CGAL's classifier.

CGAL is under the GPL, so it is no dependency, and only this script knows it: pip install cgal
"""

import argparse
import sys
from collections.abc import Iterator, Sequence
from importlib.util import find_spec

import numpy as np

from pdnet.benchmark import clicks as benchmark
from pdnet.benchmark.protocols import Clicks
from pdnet.compat.torch import keep_freed_memory
from pdnet.errors import InputError
from pdnet.scenes import Scene


class Cgal:
    """Its features at five scales, with colour, its forest and its local smoothing.

    A classifier serves one point set, so the scenes are laid side by side.
    """

    def __init__(self, scenes: Sequence[Scene]) -> None:
        from CGAL import CGAL_Classification as classification
        from CGAL.CGAL_Point_set_3 import Point_set_3

        self.api, self.points, self.spans = classification, Point_set_3(), {}
        colours, edge = [], 0.0
        for scene in scenes:
            cloud = scene.read_cloud(labels=False)
            xyz = cloud.xyz.astype(float) - cloud.xyz.min(0) + (edge, 0, 0)
            edge = xyz[:, 0].max() + 0.2 * np.ptp(xyz[:, 0])
            self.spans[scene.id] = range(self.points.size(), self.points.size() + len(xyz))
            self.points.insert_range(xyz.ravel().tolist())
            colours.append(cloud.colour)
        channels = [self.points.add_int_map(name) for name in ('red', 'green', 'blue')]
        for channel, values in zip(channels, np.concatenate(colours).T.tolist(), strict=True):
            for index, value in enumerate(values):
                channel.set(index, value)
        self.features = classification.Feature_set()
        self.generator = classification.Point_set_feature_generator(self.points, 5)
        self.generator.generate_point_based_features(self.features)
        self.generator.generate_color_based_features(self.features, *channels)
        self.truth, self.found = (
            self.points.add_int_map('truth', -1),
            self.points.add_int_map('out'),
        )

    def __call__(self, clicks: Clicks, scenes: Sequence[str]) -> Iterator[np.ndarray]:
        given = {self.spans[id][at]: k for id, own in clicks.items() for at, k in own.items()}
        present, labels = sorted(set(given.values())), self.api.Label_set()
        for label in present:
            labels.add(str(label))
        for index, label in given.items():
            self.truth.set(index, present.index(label))
        forest = self.api.ETHZ_Random_forest_classifier(labels, self.features)
        forest.train(self.points.range(self.truth))
        for index in given:
            self.truth.set(index, -1)
        near = self.generator.neighborhood().k_neighbor_query(12)
        self.api.classify_with_local_smoothing(self.points, labels, forest, near, self.found)
        for scene in scenes:
            yield np.uint8(present)[list(map(self.found.get, self.spans[scene]))]


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=benchmark.__doc__)
    benchmark.add_arguments(parser)
    keep_freed_memory()
    try:
        benchmark.run(parser.parse_args(), dict(cgal=Cgal) if find_spec('CGAL') else {})
    except InputError as error:
        sys.exit(f'benchmark: {error}')
