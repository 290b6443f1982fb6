"""A checkpoint, ready to label scenes."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmdet3d.structures import Det3DDataSample
from mmengine.dataset import Compose
from numpy.typing import ArrayLike

import pdnet.plugin  # noqa: F401
from pdnet.apis.prediction import Prediction
from pdnet.datasets.label_images import LabelImages
from pdnet.errors import InputError
from pdnet.inference import passes
from pdnet.inference.infer import infer, load_alone
from pdnet.inference.restore import restore_model
from pdnet.models.devices import choose_device, describe_device
from pdnet.scenes import FrameData, Scene
from pdnet.scenes.cloud_sources import ArrayCloud
from pdnet.scenes.frame_arrays import ArrayFrames
from pdnet.scenes.reading import Reading
from pdnet.scenes.storage import Sources

SceneLike = Scene | str | Path | ArrayLike


class Predictor:
    """Labels scenes with the model, classes and test pipeline that a checkpoint carries.

    Args:
        checkpoint: A file that `pdnet train` or `pdnet fit` wrote, or 'indoor'.
        device: By default the GPU, if there is one.
        **settings: Override `tta`, `precision`, `views_per_pass`, `tile_points` or `tile_margin`;
            see `SceneSegmentor`.
    """

    def __init__(self, checkpoint: str | Path, device: str | None = None, **settings: Any) -> None:
        target = choose_device(device)
        self._restored = restored = restore_model(checkpoint, target, **settings)
        self.model, self.classes, self.codes = restored.model, restored.classes, restored.codes
        self.runs_on = describe_device(target, getattr(self.model, 'precision', 'float32'))

    def __call__(
        self,
        scene: SceneLike,
        colour: ArrayLike | None = None,
        intensity: ArrayLike | None = None,
        frames: Iterable[FrameData] = (),
        intrinsics: ArrayLike | None = None,
        *,
        probabilities: bool = False,
        **reading: Any,
    ) -> Prediction:
        """Label a scene's folder, a point-cloud file, or (N, 3) coordinates.

        Args:
            scene: Coordinates are in metres with z up, unless `reading` says otherwise.
            colour: (N, 3) RGB. This and the next three go with coordinates.
            intensity: (N,) values.
            frames: Images with their poses.
            intrinsics: The (3, 3) matrix of the frames that have none of their own.
            probabilities: Also return those of all classes.
            **reading: `unit`, `up` and `without`, where no file says; see `Reading`.
        """
        scene = as_scene(scene, colour, intensity, frames, intrinsics, **reading)
        pipelines = self._restored
        result = self._run(pipelines.pipeline, scene, keep=probabilities)
        images = result.pred_frames.packed if result.pred_frames else {}
        if 0 < len(images) < len(scene.frames):  # the config scores only some frames
            images = self._run(pipelines.all_frames, scene).pred_frames.packed | images
        if scene.unposed.frames and getattr(self.model, 'sees_images', False):
            images = self._run(pipelines.all_frames, scene.unposed).pred_frames.packed | images
        names = [frame.name for frame in scene.frames + scene.unposed.frames]
        return Prediction(
            result.pred_pts_seg.pts_semantic_mask.byte().cpu().numpy(),
            _confidence(result).cpu().numpy(),
            LabelImages({name: images[name] for name in names} if images else {}),
            result.get('disagreement'),
            _probabilities(result).cpu().numpy() if probabilities else None,
        )

    def features(self, scene: SceneLike, *arrays: Any, **options: Any) -> np.ndarray:
        """The (N, C) float32 input of the points' classifier. Takes a scene as a call does."""
        scene = as_scene(scene, *arrays, **options)
        return self._run(self._restored.pipeline, scene, passes.features).per_point.cpu().numpy()

    def _run(
        self,
        pipeline: Compose,
        scene: Scene,
        readout: passes.Readout = passes.probabilities,
        keep: bool = False,
    ) -> Det3DDataSample:
        batch = load_alone(pipeline, scene, self._restored.learnt)
        try:
            (sample,) = infer(self.model, batch, readout, keep)
        except torch.cuda.OutOfMemoryError as error:
            raise InputError(
                'the GPU is out of memory; lower tile_points or views_per_pass'
            ) from error
        return sample.get('tta', sample)


def as_scene(
    scene: SceneLike,
    colour: ArrayLike | None = None,
    intensity: ArrayLike | None = None,
    frames: Iterable[FrameData] = (),
    intrinsics: ArrayLike | None = None,
    unit: str | None = None,
    up: str | None = None,
    without: str | Sequence[str] | None = None,
) -> Scene:
    """The scene that the arguments of `Predictor.__call__` describe."""
    frames, reading = list(frames), Reading.of(unit, up, without)
    if not isinstance(scene, Scene | str | Path):
        cloud = ArrayCloud(scene, colour, intensity, reading)
        sources = Sources(cloud, ArrayFrames(frames, intrinsics), reading=reading)
        return Scene('arrays', sources=sources)
    if frames or any(each is not None for each in (colour, intensity, intrinsics)):
        raise InputError('colours, intensities and frames go with coordinates, not a path')
    if isinstance(scene, Scene) and reading != Reading():
        raise InputError('a Scene has its own reading; give unit, up and without with a path')
    return scene if isinstance(scene, Scene) else Scene(scene, reading=reading)


def _probabilities(result: Det3DDataSample) -> torch.Tensor:
    return result.pts_seg_logits.pts_seg_logits.float().softmax(0).T.contiguous()


def _confidence(result: Det3DDataSample) -> torch.Tensor:
    """mmdetection3d's own segmentors give logits only."""
    if 'confidence' in result.pred_pts_seg:
        return result.pred_pts_seg.confidence
    confidence = _probabilities(result).amax(1)
    return confidence if result.usable is None else confidence * result.usable
