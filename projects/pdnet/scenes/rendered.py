"""Frames that are drawn from the cloud itself, for points that no photo sees."""

from functools import cached_property, lru_cache

import cv2
import numpy as np
import torch

from pdnet.formats.images import Size
from pdnet.geometry.cameras import project
from pdnet.geometry.splats import Discs, Fragments, rasterise
from pdnet.geometry.visibility import in_frame
from pdnet.scenes.coverage import frusta, reach
from pdnet.scenes.fields import intensity_levels
from pdnet.scenes.frames import Frame, FrameImages, FrameSource
from pdnet.scenes.placement import Placer
from pdnet.scenes.surface import Surface

_FIELD_OF_VIEW = np.radians(68)
_NEAREST = 4  # voxels; what is nearer would fill the image with a blur
_THICKNESS = 1.0  # voxels by which a seen point may lie behind its surface
_WIDEST_HOLE = 1 / 32  # of the image's width
_DIM = 0.25  # of full brightness
_BACKGROUND = (225.0, 230.0, 238.0)

SUN = (0.48, 0.28, 0.83)
_TINT_HEIGHTS = (0, 4, 16, 64)  # voxels
_TINTS = ((170, 160, 150), (225, 200, 160), (190, 220, 190), (190, 205, 250))


class RenderedFrames(FrameSource):
    """Views that show a surface, in metres with z up: all, or the `wanted` probes."""

    def __init__(self, surface: Surface, size: Size, wanted: np.ndarray | None = None) -> None:
        self.surface, self.size, self._wanted = surface, size, wanted
        focal_length = size[0] / 2 / np.tan(_FIELD_OF_VIEW / 2)
        self._intrinsics = np.diag([focal_length, focal_length, 1])
        self._intrinsics[:2, 2] = np.divide(size, 2) - 0.5

    def posed(self) -> list[Frame]:
        return self._placed

    def colours(self, rows: np.ndarray) -> np.ndarray:
        """(N, 3) from 0 to 255. A cloud without colour is lit, and tinted by height."""
        if self._coloured:
            return rows['colour'].astype(np.float32)
        normal = rows['normal'] / 127
        shade = 0.45 + 0.25 * abs(normal[:, 2]) + 0.3 * abs(normal @ SUN)
        if len(ranks := self._intensities) > 1:
            shade *= np.interp(rows['intensity'], ranks, np.linspace(0.35, 1.1, len(ranks)))
        tints = [np.interp(rows['height'][:, -1], _TINT_HEIGHTS, of) for of in np.transpose(_TINTS)]
        return (np.column_stack(tints) * shade[:, None]).astype(np.float32)

    @cached_property
    def placer(self) -> Placer:
        return Placer(self.surface, self._frame, self.size)

    @cached_property
    def _placed(self) -> list[Frame]:
        everything = np.ones(len(self.surface.probes), bool)
        return list(self.placer.place(everything if self._wanted is None else self._wanted))

    def _frame(self, pose: np.ndarray) -> Frame:
        images = _Rendering(self)
        images.frame = Frame('rendered', pose, self._intrinsics, images)
        return images.frame

    @cached_property
    def _coloured(self) -> bool:
        return bool(np.ptp(self.surface.probes['colour'], axis=0).any())

    @cached_property
    def _intensities(self) -> np.ndarray:
        return intensity_levels(self.surface.probes['intensity'])


class _Rendering(FrameImages):
    frame: Frame

    def __init__(self, source: RenderedFrames) -> None:
        self._source = source

    @property
    def size(self) -> Size:
        return self._source.size

    def colour(self, size: Size) -> np.ndarray:
        return _draw(self, size)[0].copy()

    def sight(self, size: Size) -> np.ndarray:
        return _draw(self, size)[1]


@lru_cache(maxsize=8)  # a view asks for both, on any of a few threads
def _draw(images: _Rendering, size: Size) -> tuple[np.ndarray, np.ndarray]:
    surface = images._source.surface
    rows, fragments = _rasterised(surface, images.frame, size)
    colours = torch.from_numpy(images._source.colours(rows))
    sight = _sight(surface, fragments)
    image = _with_holes_filled(_exposed(fragments.blend(colours).numpy(), sight > 0), sight > 0)
    return image.round().clip(0, 255).astype(np.uint8), sight


def _exposed(image: np.ndarray, drawn: np.ndarray) -> np.ndarray:
    """Brightened if it is dark, as a camera that looked into the same shadow would."""
    brightness = image.sum() / (3 * 255 * max(drawn.sum(), 1))
    gamma = np.log(_DIM) / np.log(np.clip(brightness, _DIM**2, _DIM))
    return 255 * (image / 255) ** np.float32(gamma)


def _with_holes_filled(image: np.ndarray, drawn: np.ndarray) -> np.ndarray:
    """Narrow gaps take the colour around them, as an encoder would take them for objects."""
    mask = drawn.astype(np.float32)
    side = int(_WIDEST_HOLE * image.shape[1]) | 1
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side, side))
    closed = cv2.morphologyEx(drawn.view(np.uint8), cv2.MORPH_CLOSE, disc) > 0
    colour, weight = (cv2.GaussianBlur(each, (side, side), side / 6) for each in (image, mask))
    holes = closed & ~drawn
    image[holes] = colour[holes] / weight[holes, None]
    image[~closed] = _BACKGROUND
    return image


def surface_sight(surface: Surface, frame: Frame, size: Size) -> np.ndarray:
    """`View.sight` of any frame. It holds for every part of the cloud, taken alone."""
    return _sight(surface, _rasterised(surface, frame, size)[1])


def _sight(surface: Surface, fragments: Fragments) -> np.ndarray:
    return fragments.sight(_THICKNESS * surface.voxel_size).half().numpy()


def _rasterised(surface: Surface, frame: Frame, size: Size) -> tuple[np.ndarray, Fragments]:
    """The rows of the surface that are in view, and their fragments."""
    cameras, voxel_size = frame.projection(size, surface.origin)[None], surface.voxel_size
    rows = surface.rows(surface.columns_inside(frusta(cameras, size, voxel_size)))
    projection = torch.from_numpy(cameras)
    u, v, z = project(torch.from_numpy(rows['xyz'].copy()), projection)[:, 0].unbind(1)
    shown = in_frame(u / z, v / z, z - _NEAREST * voxel_size, size[::-1], border=1 / 16)
    rows = rows.compress((shown & (z <= float(reach(cameras, voxel_size)[0]))).numpy())
    xyz, normal, radius = (
        torch.from_numpy(rows[name].astype(np.float32)) for name in ('xyz', 'normal', 'radius')
    )
    return rows, rasterise(Discs(xyz, normal / 128, radius * voxel_size), projection[0], size)
