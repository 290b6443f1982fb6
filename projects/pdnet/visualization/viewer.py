"""A scene with its cameras and prediction in the browser, through viser."""

import html
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from scipy.spatial.transform import Rotation

from pdnet.compat.viser import LOOPBACK, start_server
from pdnet.datasets.views import spread_frames
from pdnet.palette import make_palette
from pdnet.scenes import IGNORE, Cloud, Frame, Scene
from pdnet.visualization.rendering import colours_of, overlay

MOST_POINTS = 2_000_000
MOST_FRAMES = 100

_THUMBNAIL_SIDE = 320


class Viewer:
    """Serves one scene until `server.stop()`. The server has no password.

    Args:
        scene: What to show.
        classes: The names of its labels.
        labels: (N,) predicted labels, if any.
        confidence: (N,) their probabilities.
        frame_labels: Predicted label images by frame name.
        host: The address to listen on. The default admits this machine only.
        port: The first port to try.
    """

    def __init__(
        self,
        scene: Scene,
        classes: Sequence[str],
        labels: np.ndarray | None = None,
        confidence: np.ndarray | None = None,
        frame_labels: Mapping[str, np.ndarray] | None = None,
        host: str = LOOPBACK,
        port: int = 8080,
    ) -> None:
        cloud, palette = scene.read_cloud(), make_palette(len(classes) or IGNORE)
        rows = cloud.sample(MOST_POINTS)
        self.layers = _layers(cloud, rows, palette, labels, confidence)
        frames = spread_frames(scene.frames, MOST_FRAMES)
        self.images = [_thumbnails(frame, palette, frame_labels or {}) for frame in frames]

        self.server = server = start_server(host, port)
        self.points = server.scene.add_point_cloud(
            '/points', cloud.xyz[rows], cloud.colour[rows], point_size=0.02, precision='float32'
        )
        self.cameras = [self._add_camera(i, frame, cloud) for i, frame in enumerate(frames)]
        radius = float(np.quantile(np.linalg.norm(cloud.xyz[rows], axis=1), 0.95)) + 0.5
        server.initial_camera.position = (radius, radius, 1.6 * radius)

        first = 'prediction' if labels is not None else 'input'
        self.choice = server.gui.add_dropdown('Colour', list(self.layers), initial_value=first)
        self.choice.on_update(lambda _: self.show(self.choice.value))
        size = server.gui.add_slider('Point size', 0.002, 0.2, 0.002, self.points.point_size)
        size.on_update(lambda _: setattr(self.points, 'point_size', size.value))
        group = server.scene.add_frame('/cameras', show_axes=False)
        shown = server.gui.add_checkbox('Cameras', True)
        shown.on_update(lambda _: setattr(group, 'visible', shown.value))
        server.gui.add_html(legend(scene.id, classes, palette))
        self.show(first)

    def show(self, layer: str) -> None:
        """Colour the points, and the cameras' images, by one of `layers`."""
        self.points.colors = self.layers[layer]
        for camera, images in zip(self.cameras, self.images, strict=True):
            camera.image = images.get(layer, images['input'])

    def _add_camera(self, index: int, frame: Frame, cloud: Cloud) -> Any:
        width, height = frame.intrinsics_size or frame.size
        return self.server.scene.add_camera_frustum(
            f'/cameras/{index}',
            fov=2 * np.arctan(height / 2 / frame.intrinsics[1, 1]),
            aspect=width / height,
            scale=0.25,
            wxyz=np.roll(Rotation.from_matrix(frame.pose[:3, :3]).as_quat(), 1),
            position=frame.pose[:3, 3] - cloud.origin,
        )


def legend(title: str, classes: Sequence[str], palette: np.ndarray) -> str:
    """HTML that lists the classes with their colours."""
    lines = [
        f'<div><span style="color:rgb{tuple(colour)}">&#9632;</span> {html.escape(name)}</div>'
        for name, colour in zip(classes, palette.tolist(), strict=False)
    ]
    return f'<div style="padding:0.5em 1em"><b>{html.escape(title)}</b>{"".join(lines)}</div>'


def _layers(
    cloud: Cloud,
    rows: np.ndarray,
    palette: np.ndarray,
    labels: np.ndarray | None,
    confidence: np.ndarray | None,
) -> dict[str, np.ndarray]:
    layers, truth = dict(input=cloud.colour[rows]), cloud.labels[rows]
    if (truth != IGNORE).any():
        layers['truth'] = colours_of(truth, palette)
    if labels is not None:
        layers['prediction'] = colours_of(labels[rows], palette)
        if 'truth' in layers:
            wrong = (labels[rows] != truth) & (truth != IGNORE)
            layers['errors'] = np.array([(200, 200, 200), (220, 30, 30)], np.uint8)[
                wrong.astype(int)
            ]
    if confidence is not None:
        layers['confidence'] = colormaps['viridis'](confidence[rows], bytes=True)[:, :3]
    return layers


def _thumbnails(
    frame: Frame, palette: np.ndarray, predicted: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    size = frame.size_within(_THUMBNAIL_SIDE)
    images = dict(input=frame.images.colour(size))
    if frame.has_label:
        images['truth'] = overlay(images['input'], frame.read_label(size), palette)
    if frame.name in predicted:
        images['prediction'] = overlay(images['input'], predicted[frame.name], palette)
    return images
