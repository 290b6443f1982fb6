"""A scan as a network of one voxel size takes it: its surface, and the views that show it."""

from collections.abc import Callable
from functools import cached_property, lru_cache
from itertools import islice

import numpy as np
from scipy import sparse

from pdnet.datasets.centres import Centres
from pdnet.formats.images import Size
from pdnet.scenes import Cloud, Frame, Scene
from pdnet.scenes.cache import cached_table
from pdnet.scenes.coverage import coverage, most_covering
from pdnet.scenes.rendered import RenderedFrames
from pdnet.scenes.surface import SURFACE, Rank, Surface, thin
from pdnet.scenes.windows import windows_of

_WIDEST = 200  # voxels of radius, however few points that leaves a crop
_SATISFIED = 0.8  # of a probe's need, by one sharp view
_TRAINING_WANT = (8.0, 3.0)  # without photos and with; so few images as prediction needs overfit
_RENDERED_WORTH = 0.5  # against a photo of the same points


class Survey:
    """Draws crops of a scene, and views that see them, in a time that its size does not change.

    Its surface stays in the disk cache. `read` gives the cloud with the labels that may train.
    """

    def __init__(
        self, scene: Scene, read: Callable[[], Cloud], voxel_size: float, size: Size, rendered: bool
    ) -> None:
        cloud = read()
        self.scene, self.size, self._rendered = scene, size, rendered
        self._read: Callable[[], Cloud] = lambda: cloud
        self._settings = (SURFACE, voxel_size, cloud.checksums())
        self._stored(voxel_size)  # so that the table that stays open is the file, not its copy
        self._read = read
        self.surface = Surface(lambda: _open(self, voxel_size), voxel_size, cloud.origin)
        self._source = RenderedFrames(self.surface, size)
        self._centres = Centres(self.surface, self._source.placer.region_at)
        self._regions: dict[int, tuple[list[Frame], sparse.csr_array]] = {}

    def _stored(self, voxel_size: float) -> np.ndarray:
        owner = self.scene.path / f'surface of {voxel_size}'
        return cached_table(owner, [], self._settings, lambda: thin(self._read(), voxel_size)[0])

    def crop(
        self, voxels: int, step: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """The POINT rows of so many voxels around a label, and their probes from the middle out."""
        surface, centre = self.surface, self._centres.draw(step, rng)
        widest = _WIDEST * surface.voxel_size
        probes = surface.probe_indices(surface.columns_near(centre, widest))
        distances = np.linalg.norm(surface.probes['xyz'][probes] - centre, axis=1)
        order = distances.argsort()
        count = int(surface.voxels[probes[order]].cumsum().searchsorted(voxels))
        radius = min(distances[order[count]], widest) if count < len(order) else widest
        rows = surface.rows(surface.columns_near(centre, radius))
        rows = rows.compress(rows['rank'] >= Rank.POINT)
        inside = np.linalg.norm(rows['xyz'] - centre, axis=1) <= radius
        return rows.compress(inside), probes[order[distances[order] <= radius]]

    def views_of(
        self, probes: np.ndarray, count: int, photos: bool, rng: np.random.Generator
    ) -> list[Frame]:
        """At most `count` views that together see much of these probes, and not always the same."""
        frames, credit = self._windows
        worth, seen = np.full(len(frames), photos or not self._rendered, float), credit[:, probes]
        if self._rendered:
            renderings, credit = self._renderings_around(probes[0])
            frames, seen = frames + renderings, sparse.vstack([seen, credit[:, probes]])
            worth = np.append(worth, np.full(len(renderings), _RENDERED_WORTH))
        worth *= rng.random(len(frames)) ** 2
        best = most_covering(sparse.csr_array(seen), self.surface.voxels[probes], worth, _SATISFIED)
        return [frames[index] for index, _ in islice(best, count)]

    @cached_property
    def _windows(self) -> tuple[list[Frame], sparse.csc_array]:
        found = (windows_of(photo, self.size, self.surface) for photo in self.scene.frames)
        frames = [frame for windows in found for frame, _ in windows]
        return frames, sparse.csc_array(abs(coverage(self.surface, frames, self.size).credit))

    def _renderings_around(self, probe: int) -> tuple[list[Frame], sparse.csr_array]:
        """A region's are placed when a crop first falls there, so a large scan starts soon."""
        placer = self._source.placer
        if (region := int(placer.region_of[probe])) not in self._regions:
            want = _TRAINING_WANT[bool(self.scene.frames)]
            frames = list(placer.place(want * (placer.region_of == region)))
            self._regions[region] = frames, abs(coverage(self.surface, frames, self.size).credit)
        return self._regions[region]


@lru_cache(maxsize=64)  # each holds a file open
def _open(survey: Survey, voxel_size: float) -> np.ndarray:
    return survey._stored(voxel_size)
