"""The first step of PD-Net+'s pipelines, for scans of any size, with photos or without."""

from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from mmdet3d.registry import TRANSFORMS

from pdnet.datasets.batch import SceneBatch
from pdnet.datasets.blocks import around_labels
from pdnet.datasets.loading import LoadScene, data_sample, pack_scene, read_cloud
from pdnet.datasets.survey import Survey
from pdnet.errors import InputError
from pdnet.formats.images import Size
from pdnet.scenes import Cloud, Frame, Scene, View
from pdnet.scenes.coverage import coverage
from pdnet.scenes.rendered import RenderedFrames
from pdnet.scenes.surface import Rank, Surface, TooWide, checked_span, thin
from pdnet.scenes.windows import Pane, windows_of

_CONTEXT = 64  # voxels at least, around the blocks that are scored
_SURVEYS: WeakKeyDictionary[Any, dict[Scene, Survey]] = WeakKeyDictionary()  # by transform


@TRANSFORMS.register_module()
class LoadScan(LoadScene):
    """Read a scene as `LoadScene` does, fitted to the network.

    Points are thinned to half a voxel, and gain the `shape` feature. Photos keep their aspect, as
    windows of `image_size`. Points that no photo sees get rendered views.

    Args:
        voxel_size: The runner gives the model's.
        rendered: Whether to draw views from the cloud.
        beside_photos: Draw them also of what the photos see, which helps a model that was trained
            on both.
        crop: In training, how many voxels to take around a labelled point. `views` is then how many
            of the views that see them are read.
        without_photos: The share of crops that get rendered views alone, so that a model learns to
            label scans that have no photos.
        **settings: See `LoadScene`.
    """

    def __init__(
        self,
        voxel_size: float = 0.05,
        rendered: bool = True,
        crop: int = 12_000,
        without_photos: float = 0.2,
        beside_photos: bool = False,
        **settings: Any,
    ) -> None:
        super().__init__(**settings)
        self.voxel_size = voxel_size
        self.rendered = rendered
        self.beside_photos = beside_photos
        self.crop = crop
        self.without_photos = without_photos

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        scoring = self._check if results.get('checking') else self._whole
        try:
            return self._crop(results) if self.training else scoring(results)
        except TooWide as error:
            raise InputError(f'{results["scene"].path}: {error}') from error

    def _check(self, results: dict[str, Any]) -> dict[str, Any]:
        loaded = super().transform(results)  # drawing a large scan's views takes minutes
        checked_span(loaded['inputs'].xyz.numpy(), self.voxel_size)
        return loaded

    def _whole(self, results: dict[str, Any]) -> dict[str, Any]:
        scene, cloud = results['scene'], read_cloud(results)
        if not len(cloud):  # images alone
            loaded = super().transform(results)
            return loaded | dict(inputs=replace(loaded['inputs'], shape=torch.empty(0, 6)))
        if results.get('restrict'):  # held-back blocks, which may be a corner of a large scan
            cloud = around_labels(cloud, _CONTEXT * self.voxel_size)
        table, source = thin(cloud, self.voxel_size)
        surface = Surface(lambda: table, self.voxel_size, cloud.origin)
        photos = self.choose(scene.frames, cloud, results['rng'])
        sample = data_sample(results, cloud, photos)
        del cloud
        found = self._views(photos, surface, scene.sources.cloud.lifted)
        sample.set_metainfo(dict(panes=[pane for _, pane in found]))
        sample.source = torch.from_numpy(source)
        views = (frame.read_view(self.image_size, surface.origin) for frame, _ in found)
        rows = table.compress(table['rank'] >= Rank.POINT)
        batch = self._pack(rows, surface, views, len(found), results)
        return results | dict(inputs=batch, data_samples=sample)

    def _views(
        self, photos: list[Frame], surface: Surface, lifted: bool
    ) -> list[tuple[Frame, Pane | None]]:
        """The photos' windows, then the renderings."""
        size, wanted = self.image_size, None
        views: list = [each for photo in photos for each in windows_of(photo, size, surface)]
        if not self.rendered or (lifted and views and not self.beside_photos):
            return views
        if not self.beside_photos:
            wanted = abs(coverage(surface, [frame for frame, _ in views], size).credit).sum(0) == 0
        return views + [(frame, None) for frame in RenderedFrames(surface, size, wanted).posed()]

    def _crop(self, results: dict[str, Any]) -> dict[str, Any]:
        scene, rng, surveys = results['scene'], results['rng'], _SURVEYS.setdefault(self, {})
        if scene not in surveys:
            read = partial(read_cloud, results)
            surveys[scene] = Survey(scene, read, self.voxel_size, self.image_size, self.rendered)
        survey = surveys[scene]
        rows, probes = survey.crop(self.crop, results.get('step', 0), rng)
        count = len(probes) if self.views is None else self.views
        frames = survey.views_of(probes, count, rng.random() >= self.without_photos, rng)
        views = (_read_view(frame, self.image_size, survey.surface) for frame in frames)
        batch = self._pack(rows, survey.surface, views, len(frames), results)
        return results | dict(inputs=batch, data_samples=data_sample(results))

    def _pack(
        self, rows: np.ndarray, surface: Surface, views: Iterable[View], count: int, results: dict
    ) -> SceneBatch:
        cloud = Cloud(rows['xyz'], surface.origin, rows['colour'], rows['intensity'], rows['label'])
        labelled, scene = results['labelled'], results['scene']
        batch = pack_scene(cloud, views, self.image_size, labelled, self.centre, count, scene)
        sight = (
            torch.zeros_like(batch.depth, dtype=torch.half) if batch.sight is None else batch.sight
        )
        return replace(batch, shape=torch.from_numpy(_shape(rows)), sight=sight)


@lru_cache(maxsize=320)  # some 250 MB
def _read_view(frame: Frame, size: Size, surface: Surface) -> View:
    return frame.read_view(size, surface.origin)


def _shape(rows: np.ndarray) -> np.ndarray:
    """(N, 6) float16 values that no turn about z changes. Low heights are told apart best."""
    shape = np.empty((len(rows), 6), np.float16)
    shape[:, :3] = np.arcsinh(2 * rows['height'].astype(np.float32)) / 2 - 1
    shape[:, 3] = abs(rows['normal'][:, 2]) / np.float32(63.5) - 1
    shape[:, 4], shape[:, 5] = 4 * rows['linearity'] - 1, 4 * rows['scatter'] - 1
    return shape
