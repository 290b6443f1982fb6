"""The points and the clicks of one scene, as they are drawn."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import colormaps

from pdnet.apis.prediction import Prediction
from pdnet.labelling.supervoxels import cell_shapes, tones
from pdnet.page import picking
from pdnet.palette import make_palette
from pdnet.scenes import IGNORE
from pdnet.scenes.locating import Locator
from pdnet.scenes.rendered import SUN
from pdnet.scenes.scale import measure_scale

LAYERS = ('labels', 'colour', 'doubt')
MOST_POINTS = 1_000_000

_PALETTE = make_palette(IGNORE + 1)
_NEAR = 60  # voxels, from which a point that is asked for is shown
_MARK = 1 / 50  # of a scan's width
_CORNERS = np.vstack([np.eye(3), -np.eye(3)], dtype=np.float32)  # of an octahedron
_FACES = np.array(
    [[0, 1, 2], [1, 3, 2], [3, 4, 2], [4, 0, 2], [1, 0, 5], [3, 1, 5], [4, 3, 5], [0, 4, 5]]
)
_STYLE = dict(point_shape='circle', precision='float32', point_shading='flat')


@dataclass(frozen=True)
class Look:
    """What the controls ask for."""

    layer: str = LAYERS[0]
    hidden: Collection[int] = ()
    top: float = 1  # the share of the scan's height that is shown
    size: float = 1  # of a point, against what closes the surface


class Canvas:
    """Draws a sample of a large cloud. Its indices are those of the whole one."""

    def __init__(self, server: Any, scene: str, locator: Locator) -> None:
        self.scene, self.locator, self._api = scene, locator, server.scene
        cloud = locator.cloud
        self._rows = cloud.sample(MOST_POINTS)
        self._xyz, scale = cloud.xyz[self._rows], measure_scale(cloud)
        spacing = scale.spacing * (len(cloud) / len(self._rows)) ** 0.5
        self._size, self._scale = max(1.5 * spacing, scale.width / 1000, 1e-4), scale
        self._heights = np.quantile(self._xyz[:, 2], [0.002, 0.998])
        lit = self._lit()
        self._colour = cloud.colour[self._rows] if cloud.has('colour') else lit.repeat(3, axis=1)
        own = self._colour @ np.full((3, 1), 1 / 3, np.float32)
        self._shade = 0.3 + own / np.float32(500) + lit / np.float32(450)
        self._labels = np.full(len(self._rows), IGNORE, np.uint8)
        self._doubt = np.full(len(self._rows), 255, np.uint8)
        self._clicks = np.empty(0, np.int64), np.empty(0, np.uint8)
        self._shown, self._look = np.empty(0, bool), Look()
        self._points: Any = None
        self.asked: int | None = None

    def set_labels(self, prediction: Prediction) -> None:
        self._labels = prediction.labels[self._rows]
        self._doubt = (255 * (1 - prediction.confidence[self._rows])).astype(np.uint8)

    def set_clicks(self, points: np.ndarray, labels: np.ndarray) -> None:
        self._clicks = points, labels
        self.asked = None if self.asked in points else self.asked
        self._draw_marks()

    def draw(self, look: Look) -> None:
        """Sends the points again only if others are to be shown."""
        self._look = look
        shown = self._below_top(self._xyz) & ~np.isin(self._labels, list(look.hidden))
        colours = self._colours()
        colours = colours if shown.all() else colours[shown]
        if np.array_equal(shown, self._shown):
            self._points.colors = colours
            self._points.point_size = look.size * self._size
        else:
            self._shown, self._visible = shown, self._xyz[shown]
            self._points = self._api.add_point_cloud(
                '/points', self._visible, colours, point_size=look.size * self._size, **_STYLE
            )
        self._draw_marks()

    def hit(self, origin: np.ndarray, direction: np.ndarray) -> list[int]:
        """The point under the pointer, if there is one."""
        found = picking.hit(self._visible, self._look.size * self._size, origin, direction)
        return [] if found is None else [int(self._rows[self._shown][found])]

    def in_box(self, camera: picking.Camera, low: np.ndarray, high: np.ndarray) -> list[int]:
        found = picking.in_box(self._visible, self._look.size * self._size, camera, low, high)
        return self._rows[self._shown][found].tolist()

    def click_at(self, origin: np.ndarray, direction: np.ndarray) -> int | None:
        """The clicked point whose mark is under the pointer."""
        points = self._marked()[0]
        found = picking.hit(self.locator.cloud.xyz[points], 1.4 * self._mark, origin, direction)
        return None if found is None else int(points[found])

    def overview(self) -> tuple[np.ndarray, np.ndarray]:
        """A camera's place, and what it looks at."""
        low, high = np.quantile(self._xyz[:: len(self._xyz) // 10_000 + 1], [0.02, 0.98], axis=0)
        middle, reach = (low + high) / 2, max(np.linalg.norm(high - low), self._size)
        middle[2] = low[2]
        away = (-0.22, -0.46, 0.65) if high[0] - low[0] > high[1] - low[1] else (0.46, -0.22, 0.65)
        return middle + reach * np.array(away), middle

    def ask(self, point: int, eye: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Mark a point. Returns a camera's place, which suits the one at `eye`, and the point's."""
        self.asked, target = point, self.locator.cloud.xyz[point]
        self._draw_marks()
        distance = _NEAR * max(self._scale.voxel_size, self._size / 2)
        if self._scale.indoors:  # a wall is as clear from outside, and says less
            eye = self.overview()[1]
        return picking.viewpoint(self._visible, self._size, target, distance, eye - target), target

    @property
    def _mark(self) -> float:
        return np.clip(_MARK * self._scale.width, 2.5 * self._size, 6 * self._size)

    def _below_top(self, xyz: np.ndarray) -> np.ndarray:
        (low, high), top = self._heights, self._look.top
        return xyz[:, 2] <= (np.inf if top >= 1 else low + top * (high - low))

    def _marked(self) -> tuple[np.ndarray, np.ndarray]:
        points, labels = self._clicks
        shown = self._below_top(self.locator.cloud.xyz[points])
        shown &= ~np.isin(labels, list(self._look.hidden))
        return points[shown], labels[shown]

    def _draw_marks(self) -> None:
        points, labels = self._marked()
        xyz = self.locator.cloud.xyz
        self._add_marks('rims', xyz[points], np.zeros((len(points), 3), np.uint8), edges=True)
        self._add_marks('clicks', xyz[points], _PALETTE[labels], edges=False)  # lit, and so paler
        ring = dict(radius=1.2 * self._mark, color=(255, 0, 200), subdivisions=1, wireframe=True)
        at = xyz[self.asked] if self.asked is not None else (0, 0, 0)
        self._api.add_icosphere('/asked', position=at, visible=self.asked is not None, **ring)

    def _add_marks(self, name: str, xyz: np.ndarray, colours: np.ndarray, edges: bool) -> None:
        if not len(xyz):
            self._api.add_frame(f'/{name}', show_axes=False)
            return
        unturned = np.tile([1.0, 0, 0, 0], (len(xyz), 1))
        shape = (0.95 if edges else 0.9) * self._mark * _CORNERS, _FACES
        style = dict(
            wireframe=edges, flat_shading=not edges, cast_shadow=False, receive_shadow=False
        )
        self._api.add_batched_meshes_simple(
            f'/{name}', *shape, unturned, xyz, batched_colors=colours, lod='off', **style
        )

    def _colours(self) -> np.ndarray:
        if self._look.layer == 'doubt':
            return colormaps['inferno'](np.linspace(0.1, 1.5, 256), bytes=True)[self._doubt, :3]
        if self._look.layer == 'colour' or self._labels[0] == IGNORE:
            return self._colour
        # The scan's own light and dark shine through, so that what is labelled can still be told.
        return (_PALETTE.take(self._labels, 0) * self._shade).clip(max=255).astype(np.uint8)

    def _lit(self) -> np.ndarray:
        """(N, 1) greys from the surface's slant, and without colour from any intensity."""
        near, cell = cell_shapes(self._xyz / max(self._size, 1.5 * self._scale.voxel_size))
        grey = (60 + 50 * abs(near.normal[:, 2]) + 120 * abs(near.normal @ SUN))[cell]
        cloud = self.locator.cloud
        if cloud.intensity is not None and cloud.has('intensity') and not cloud.has('colour'):
            grey *= 0.5 + 0.3 * tones(cloud.colour[self._rows], cloud.intensity[self._rows])[:, 0]
        return grey.astype(np.uint8)[:, None]
