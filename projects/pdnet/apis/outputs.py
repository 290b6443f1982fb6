"""The folder that `predict` writes for a scene.

points.ply, .las or .laz   the input's cloud, with label and confidence
areas.csv                  each class's points and surface area
classes/NAME.ply           that cloud cut into one file a class, if asked for
label/N.png                a frame's labels, at its own size
overlay/N.jpg              the same in colour, over the image
cloud.png                  the cloud beside its prediction
prediction.json            the classes, the scene's figures, and what `ownership` needs
"""

import json
from dataclasses import asdict
from pathlib import Path

import numpy as np
from PIL import Image

from pdnet.apis.class_outputs import (
    AREAS,
    CLASS_FOLDER,
    class_areas,
    write_areas,
    write_class_files,
)
from pdnet.apis.kept_labels import KeptLabels
from pdnet.apis.labelled_cloud import cloud_name, write_labelled_cloud
from pdnet.apis.ownership import SUMMARY, install, provenance
from pdnet.apis.prediction import Prediction
from pdnet.datasets.label_images import LabelImages
from pdnet.errors import InputError
from pdnet.files import scratch
from pdnet.formats.clouds import POINT_SUFFIXES, open_cloud
from pdnet.formats.images import encode_png, read_numbers
from pdnet.formats.table import decoding
from pdnet.formats.text import read_meta
from pdnet.palette import make_palette
from pdnet.scenes import Classes, Scene
from pdnet.scenes.fields import by_plain_name
from pdnet.scenes.frame_names import frame_files
from pdnet.scenes.reading import Reading
from pdnet.visualization.figures import draw_scene
from pdnet.visualization.rendering import overlay, read_picture


def write_prediction(
    folder: Path,
    scene: Scene,
    prediction: Prediction,
    classes: Classes,
    pictures: bool = True,
    paint: bool = False,
    split_classes: bool = False,
    kept: KeptLabels | None = None,
) -> list[str]:
    """Write into `folder`, once all is complete and if no work is lost. Returns any notes.

    The summary describes the model's own `prediction`, so that `kept` labels sway no ranking.
    """
    final = kept.applied(prediction) if kept else prediction
    with scratch(folder) as partial:
        partial.mkdir()
        path = partial / cloud_name(scene)
        write_labelled_cloud(path, scene, final, classes, paint, kept)
        cloud = scene.read_cloud(labels=False)
        areas, areas_from, notes = class_areas(path, cloud, final.labels, len(classes))
        write_areas(partial / AREAS, classes, final.labels, areas)
        if split_classes:
            write_class_files(path, partial / CLASS_FOLDER, classes, final.labels)
        _write_frames(partial, scene, prediction, classes, pictures)
        if pictures:
            draw_scene(partial / 'cloud.png', scene, cloud, classes.names, final.labels, {})
        summary = dict(
            classes=classes.names,
            codes=classes.codes,
            points=len(prediction.labels),
            frames=len(prediction.frames),
            confidence=float(prediction.confidence.mean()),
            disagreement=prediction.disagreement,
            kept_labels=len(kept.labels) if kept else 0,
            areas_from=areas_from,
            has_labels=scene.has_labels,
            reading={key: asdict(scene.sources.reading)[key] for key in ('unit', 'up')},
            **provenance(partial, scene),
        )
        (partial / SUMMARY).write_text(json.dumps(summary, indent=1) + '\n')
        return notes + install(partial, folder, scene)


def reading_of(folder: Path) -> Reading:
    """How the scene was read for the prediction in `folder`."""
    return Reading().updated(read_meta(folder / SUMMARY).get('reading', {}), folder / SUMMARY)


def read_prediction(folder: Path, scene: Scene) -> tuple[list[str], Prediction]:
    """The classes and the prediction that `write_prediction` put into `folder` for this scene."""
    summary = read_meta(folder / SUMMARY)
    names = (cloud_name(scene), *(f'points{suffix}' for suffix in POINT_SUFFIXES))
    path = next(filter(Path.is_file, map(folder.joinpath, names)), None)
    if path is None or not {'classes', 'disagreement'} <= summary.keys():
        raise InputError(f'{folder}: not a prediction; `pdnet predict` writes one')
    codes = summary.get('codes')
    classes = Classes(tuple(summary['classes']), codes and tuple(map(tuple, codes)))
    file = open_cloud(path)
    if file.count != len(scene.read_cloud(labels=False)):
        raise InputError(f'{folder} has another number of points than {scene.path}; predict again')
    with decoding(path):
        fields = by_plain_name(file.fields)
        points = file.read({name: fields[name] for name in ('label', 'confidence')})
    frames = LabelImages({})
    for each in frame_files(folder / 'label', ('.png',)).values():
        frames[each.stem] = classes.decode(read_numbers(each), each)
    labels, confidence = classes.decode(points['label'], path), np.array(points['confidence'])
    return summary['classes'], Prediction(labels, confidence, frames, summary['disagreement'])


def _write_frames(
    folder: Path, scene: Scene, prediction: Prediction, classes: Classes, pictures: bool
) -> None:
    for frame in scene.frames + scene.unposed.frames if prediction.frames else ():
        labels = prediction.frames[frame.name]
        (folder / 'label').mkdir(exist_ok=True)
        (folder / 'label' / f'{frame.name}.png').write_bytes(encode_png(classes.encode(labels)))
        if pictures:
            (folder / 'overlay').mkdir(exist_ok=True)
            blended = overlay(read_picture(frame), labels, make_palette(len(classes)))
            Image.fromarray(blended).save(folder / 'overlay' / f'{frame.name}.jpg', quality=90)
