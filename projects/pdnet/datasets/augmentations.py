"""Random augmentations. Each needs the keys inputs and rng, and replaces inputs.

None can break a link. Changes to the points and to colours are only drawn here, and applied on the
device after linking. Changes to an image's geometry change its projection with it.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from mmcv.transforms import BaseTransform
from mmdet3d.registry import TRANSFORMS
from scipy.spatial.transform import Rotation

from pdnet.datasets.batch import SceneBatch

_LUMA = np.array([0.299, 0.587, 0.114])


class Augmentation(BaseTransform):
    """Base class: implement `augment`, and take every random number from `rng`."""

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        return results | dict(inputs=self.augment(results['inputs'], results['rng']))

    def augment(self, scene: SceneBatch, rng: np.random.Generator) -> SceneBatch:
        raise NotImplementedError


@TRANSFORMS.register_module()
class RandomMotion(Augmentation):
    """Flip, rotate, scale and shift the points.

    Args:
        yaw: Largest turn about z, in degrees.
        tilt: Largest turn about x and about y, in degrees.
        scale: Range of the scale factor.
        flip: Probability of mirroring x, and of mirroring y.
        shift: Standard deviation of the shift along x, y and z, in metres.
    """

    def __init__(
        self,
        yaw: float = 180,
        tilt: float = 180 / 64,
        scale: tuple[float, float] = (0.9, 1.1),
        flip: float = 0.5,
        shift: tuple[float, float, float] = (0.5, 0.5, 0.1),
    ) -> None:
        self.limits = np.array([tilt, tilt, yaw])
        self.scale = scale
        self.flip = flip
        self.shift = shift

    def augment(self, scene: SceneBatch, rng: np.random.Generator) -> SceneBatch:
        turn = Rotation.from_euler('xyz', rng.uniform(-1, 1, 3) * self.limits, degrees=True)
        signs = np.where(rng.random(3) < (self.flip, self.flip, 0), -1, 1)
        linear = turn.as_matrix() * signs * rng.uniform(*self.scale)
        motion = np.column_stack([linear, rng.normal(0, self.shift)])
        return replace(scene, motion=torch.tensor(motion[None], dtype=torch.float32))


@TRANSFORMS.register_module()
class RandomMirrorViews(Augmentation):
    """Flip a scene's views left to right."""

    def __init__(self, prob: float = 0.5) -> None:
        self.prob = prob

    def augment(self, scene: SceneBatch, rng: np.random.Generator) -> SceneBatch:
        return scene.mirrored() if rng.random() < self.prob else scene


@TRANSFORMS.register_module()
class RandomColourJitter(Augmentation):
    """Jitter the colours of the points and of each view, independently.

    Brightness, contrast and saturation are scaled by up to one plus or minus their value. `hue` is
    the largest turn as a share of the colour circle. `images=False` leaves the views alone.
    """

    def __init__(
        self,
        brightness: float = 0.4,
        contrast: float = 0.4,
        saturation: float = 0.4,
        hue: float = 0.05,
        images: bool = True,
    ) -> None:
        self.limits = np.array([brightness, contrast, saturation, hue])
        self.images = images

    def augment(self, scene: SceneBatch, rng: np.random.Generator) -> SceneBatch:
        draws = [self._draw(rng) for _ in range(1 + len(scene.images))]
        maps = torch.tensor(np.stack(draws), dtype=torch.float32)
        image_jitter = maps[1:] if self.images else scene.image_jitter
        return replace(scene, colour_jitter=maps[:1], image_jitter=image_jitter)

    def _draw(self, rng: np.random.Generator) -> np.ndarray:
        brightness, contrast, saturation, hue = rng.uniform(-1, 1, 4) * self.limits
        turn = Rotation.from_rotvec(np.full(3, 2 * np.pi * hue / 3**0.5)).as_matrix()
        saturate = (1 + saturation) * np.eye(3) - saturation * _LUMA
        linear = (1 + contrast) * saturate @ turn
        return (1 + brightness) * np.column_stack([linear, np.full(3, -contrast / 2)])


@TRANSFORMS.register_module()
class RandomZoom(Augmentation):
    """Enlarge a random part of a scene's views by up to `most`. Points outside it stay."""

    def __init__(self, most: float = 1.6) -> None:
        self.most = most

    def augment(self, scene: SceneBatch, rng: np.random.Generator) -> SceneBatch:
        height, width = scene.images.shape[1:3]
        kept = np.round(np.array([width, height]) / self.most ** rng.random()).astype(int)
        left, top = rng.integers([width, height] - kept, endpoint=True).tolist()
        return scene.cropped((left, top, left + int(kept[0]), top + int(kept[1])), (width, height))


@TRANSFORMS.register_module()
class RandomMix(Augmentation):
    """Mark a scene for the student-only augmentations, which a teacher never sees.

    Args:
        scenes: Probability that it shares its voxel grid with another scene (Mix3D).
        patches: Probability that a view swaps a rectangle with another view (CutMix).
        unfused: Probability that its views are cut off from fusion, which teaches each branch to
            work without the other.
    """

    def __init__(self, scenes: float = 0.0, patches: float = 0.0, unfused: float = 0.0) -> None:
        self.scenes = scenes
        self.patches = patches
        self.unfused = unfused

    def augment(self, scene: SceneBatch, rng: np.random.Generator) -> SceneBatch:
        views, height, width = scene.depth.shape
        return replace(
            scene,
            mixable=(bool(rng.random() < self.scenes),),
            patches=tuple(self._patch(width, height, rng) for _ in range(views)),
            fused=(bool(rng.random() >= self.unfused),) * views,
        )

    def _patch(self, width: int, height: int, rng: np.random.Generator) -> tuple[int, ...]:
        if rng.random() >= self.patches:
            return ()
        cells = np.array([width, height]) // 8  # so that a patch's edges are edges of label cells
        size = (rng.uniform(0.3, 0.8, 2) * cells).astype(int)
        corner = rng.integers(cells - size, endpoint=True)
        return tuple((8 * np.concatenate([corner, corner + size])).tolist())
