"""The folder that `predict` writes for a scene.

points.ply, .las or .laz   every input point, with label, confidence and class colour
label/N.png                a frame's labels, at its own size
overlay/N.jpg              the same in colour, over the image
cloud.png                  the cloud beside its prediction
prediction.json            the classes and the scene's figures
"""

import json
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from PIL import Image
from plyfile import PlyData

from pdnet.apis.predictor import Prediction
from pdnet.datasets.label_images import LabelImages
from pdnet.errors import InputError
from pdnet.palette import make_palette
from pdnet.scenes import Scene
from pdnet.scenes.frames import frame_files
from pdnet.scenes.images import read_label
from pdnet.scenes.pointfiles import POINT_SUFFIXES, RGB, XYZ, read_point_table, write_ply
from pdnet.scenes.text import read_meta
from pdnet.scenes.write import encode_png
from pdnet.visualization.figures import draw_scene
from pdnet.visualization.rendering import overlay, read_picture

SUMMARY = 'prediction.json'

_ENTRIES = (SUMMARY, 'cloud.png', 'label', 'overlay', *(f'points{end}' for end in POINT_SUFFIXES))
_LAS_FORMAT_WITH_COLOUR = {0: 2, 1: 3, 4: 5, 6: 7, 9: 10}


def write_prediction(
    folder: Path, scene: Scene, prediction: Prediction, classes: Sequence[str], pictures: bool
) -> None:
    """Write into `folder`, replacing an earlier prediction only once this one is complete."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    palette = make_palette(len(classes))
    with TemporaryDirectory(prefix='.partial-', dir=folder.parent) as scratch:
        partial = Path(scratch)
        source = scene.points_path
        if source is not None and source.suffix.lower() in ('.las', '.laz'):
            _write_las(partial / f'points{source.suffix.lower()}', source, prediction, palette)
        else:
            write_ply(partial / 'points.ply', _labelled_table(scene, prediction, palette))
        _write_frames(partial, scene, prediction, palette, pictures)
        if pictures:
            cloud = scene.read_cloud(labels=False)
            draw_scene(partial / 'cloud.png', scene, cloud, classes, prediction.labels, {})
        summary = dict(
            classes=list(classes),
            points=len(prediction.labels),
            frames=len(prediction.frames),
            confidence=float(prediction.confidence.mean()),
            disagreement=prediction.disagreement,
        )
        (partial / SUMMARY).write_text(json.dumps(summary, indent=1) + '\n')
        folder.mkdir(exist_ok=True)
        for name in _ENTRIES:
            if (folder / name).exists():
                (folder / name).rename(partial / f'replaced {name}')
            if (partial / name).exists():
                (partial / name).rename(folder / name)


def read_prediction(folder: Path, scene: Scene) -> tuple[list[str], Prediction]:
    """The classes and the prediction that `write_prediction` put into `folder` for this scene."""
    summary = read_meta(folder / SUMMARY)
    source = Scene(folder).points_path if summary else None
    if source is None or not {'classes', 'disagreement'} <= summary.keys():
        raise InputError(f'{folder}: not a prediction; `pdnet predict` writes one')
    points = _read_columns(source)
    if len(points['label']) != len(scene.read_cloud(labels=False)):
        raise InputError(f'{folder} has another number of points than {scene.path}; predict again')
    frames = LabelImages({})
    for path in frame_files(folder / 'label', ('.png',)).values():
        frames[path.stem] = read_label(path, None)
    labels, confidence = np.array(points['label']), np.array(points['confidence'])
    return summary['classes'], Prediction(labels, confidence, frames, summary['disagreement'])


def _read_columns(path: Path) -> Any:
    import laspy

    return PlyData.read(str(path))['vertex'] if path.suffix == '.ply' else laspy.read(path)


def _labelled_table(scene: Scene, prediction: Prediction, palette: np.ndarray) -> np.ndarray:
    if scene.points_path is None:
        cloud = scene.read_cloud(labels=False)
        columns = dict(zip(XYZ, (cloud.xyz + cloud.origin).T, strict=True))
    else:
        source = read_point_table(scene.points_path)
        kept = [name for name in (*XYZ, 'intensity') if name in (source.dtype.names or ())]
        columns = {name: source[name] for name in kept}
    columns.update(zip(RGB, palette[prediction.labels].T, strict=True))
    columns.update(label=prediction.labels, confidence=prediction.confidence)
    return np.rec.fromarrays(list(columns.values()), names=list(columns))  # type: ignore[call-overload]


def _write_las(path: Path, source: Path, prediction: Prediction, palette: np.ndarray) -> None:
    """The source with its header, coordinate system and fields, `classification` among them."""
    import laspy

    las = laspy.read(source)
    if wider := _LAS_FORMAT_WITH_COLOUR.get(las.point_format.id):
        las = laspy.convert(las, point_format_id=wider)
    added = dict(label=prediction.labels, confidence=prediction.confidence)
    extra = las.point_format.extra_dimension_names
    if stale := [name for name in extra if name.lower().removeprefix('scalar_') in added]:
        las.remove_extra_dims(stale)
    las.add_extra_dims([laspy.ExtraBytesParams(name, each.dtype) for name, each in added.items()])
    added.update(zip(RGB, (palette.astype(np.uint16) * 257)[prediction.labels].T, strict=True))
    for name, values in added.items():
        las[name] = values
    las.write(path)


def _write_frames(
    folder: Path, scene: Scene, prediction: Prediction, palette: np.ndarray, pictures: bool
) -> None:
    for frame in scene.frames + scene.unposed.frames if prediction.frames else ():
        labels = prediction.frames[frame.name]
        (folder / 'label').mkdir(exist_ok=True)
        (folder / 'label' / f'{frame.name}.png').write_bytes(encode_png(labels))
        if pictures:
            (folder / 'overlay').mkdir(exist_ok=True)
            blended = overlay(read_picture(frame), labels, palette)
            Image.fromarray(blended).save(folder / 'overlay' / f'{frame.name}.jpg', quality=90)
