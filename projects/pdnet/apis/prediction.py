"""What labelling a scene gives, whoever does it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from pdnet.scenes import Scene


@dataclass(frozen=True)
class Prediction:
    """The labels of one scene. Label i is `Predictor.classes[i]`."""

    labels: np.ndarray  # (N,) uint8, for every point, in order
    confidence: np.ndarray  # (N,) float32 probability of that label; 0 for an unusable point
    frames: Mapping[str, np.ndarray]  # (H, W) uint8 by name, at each image's own size
    disagreement: float | None  # the share of links whose point and pixel differ, if any exist
    probabilities: np.ndarray | None = None  # (N, K) float32, if they were asked for

    @property
    def need(self) -> float:
        """How much labelling this scene promises: its mean doubt plus its disagreement."""
        return 1 - float(self.confidence.mean()) + (self.disagreement or 0)


@dataclass(frozen=True)
class Settled:
    """In a `Predictor`'s place: labels in which a scene's own have had their say already."""

    predict: Callable[[Scene], Prediction]
    classes: tuple[str, ...]
    codes: tuple[tuple[int, ...], ...] | None

    def __call__(self, scene: Scene) -> Prediction:
        return self.predict(scene)
