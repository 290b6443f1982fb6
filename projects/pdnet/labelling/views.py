"""The few views, photos and renderings, from which a scan's features are taken."""

from collections.abc import Callable, Iterator
from itertools import chain, islice, takewhile

import numpy as np

from pdnet.formats.images import Size
from pdnet.scenes import Frame, Scene
from pdnet.scenes.coverage import coverage, most_covering
from pdnet.scenes.rendered import RenderedFrames
from pdnet.scenes.surface import Surface
from pdnet.scenes.windows import windows_of

_PHOTOS = 36  # windows at most, or in a large scan
_VOXELS_A_PHOTO = 12_000  # one for so many voxels
_SATISFIED = 0.5  # of a probe's need, by one sharp photo
_LEAST_GAIN = 0.03  # of the first photo's
_RENDERED_WORTH = 0.5  # against a photo
_WANT_BY_VOXELS = (100_000, 400_000), (6.0, 0.6)  # a small scan can afford several sides
_LARGE = 200_000  # voxels, beyond which the search for cameras would take as long as their views
_VOXELS_A_RENDERING = 8000  # roughly, where each probe is wanted once


class Views:
    """The photos that together show most, and renderings beside them."""

    def __init__(self, scene: Scene, surface: Surface, size: Size) -> None:
        voxels = int(surface.voxels.sum())
        self._surface, self._size, self._large = surface, size, voxels > _LARGE
        self.photos = self._photos(scene, max(_PHOTOS, voxels // _VOXELS_A_PHOTO))
        self._want = float(np.interp(voxels, *_WANT_BY_VOXELS))
        self._want /= (1 + len(self.photos) / _PHOTOS) ** 2
        if self.photos and scene.sources.cloud.lifted:  # then every point is from a photo
            self._want = 0
        self._expected = len(self.photos) + round(self._want**0.4 * voxels / _VOXELS_A_RENDERING)

    def each(self, report: Callable[[int, int], None]) -> Iterator[tuple[Frame, float]]:
        """With their weights. Cameras are placed on the way, so the total is a guess."""
        for done, frame in enumerate(chain(self.photos, self._renderings())):
            report(done, max(self._expected, done + 1))
            yield frame, 1.0 if done < len(self.photos) else _RENDERED_WORTH

    def _renderings(self) -> Iterator[Frame]:
        if self._want:
            wanted = np.full(len(self._surface.probes), self._want)
            yield from RenderedFrames(self._surface, self._size).placer.place(wanted, self._large)

    def _photos(self, scene: Scene, most: int) -> list[Frame]:
        surface, size = self._surface, self._size
        frames = [frame for photo in scene.frames for frame, _ in windows_of(photo, size, surface)]
        if len(frames) <= 1:
            return frames
        credit = abs(coverage(surface, frames, size).credit)
        least = _LEAST_GAIN * (credit @ surface.voxels).max()
        best = most_covering(credit, surface.voxels, np.ones(len(frames)), _SATISFIED)
        return [frames[i] for i, _ in islice(takewhile(lambda each: each[1] > least, best), most)]
