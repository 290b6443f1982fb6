"""The interface of a segmentor that takes a whole scene, and no batch of its points and views."""

from abc import abstractmethod
from typing import Any, NoReturn

import numpy as np
from mmdet3d.models.segmentors import Base3DSegmentor
from mmdet3d.structures import Det3DDataSample
from torch import Tensor

from pdnet.errors import InputError
from pdnet.scenes import Cloud, Scene


class ScanSegmentor(Base3DSegmentor):
    """It chooses its own views and bounds its own memory. Its pipeline is `LoadCloud`."""

    sees_images = False  # it labels none

    @abstractmethod
    def record(self, sample: Det3DDataSample, keep: bool) -> Det3DDataSample:
        """Give a sample what `Tally.record` lists; with `keep`, also `pts_seg_logits`."""

    @abstractmethod
    def extract_feat(self, sample: Det3DDataSample) -> Tensor:
        """(N, C) float32 features of a sample's points."""

    @abstractmethod
    def sampled(self, scene: Scene, cloud: Cloud) -> tuple[np.ndarray, Tensor]:
        """(S, 3) world coordinates all over a scene, and the (S, K) probabilities around them."""

    def predict(self, inputs: object, samples: list[Det3DDataSample]) -> list[Det3DDataSample]:
        return [self.record(sample, keep=True) for sample in samples]

    def loss(self, *unused: Any) -> NoReturn:
        raise InputError(f'a {type(self).__name__} runs on whole scenes, and takes no steps')

    encode_decode = _forward = loss
