"""A scene's cloud as its user made it, with a prediction's fields added."""

from collections.abc import Collection
from itertools import count
from pathlib import Path

import numpy as np

from pdnet.apis.kept_labels import KeptLabels
from pdnet.apis.prediction import Prediction
from pdnet.formats.clouds import open_cloud
from pdnet.formats.las import LasFile
from pdnet.formats.ply import write_ply
from pdnet.formats.table import RGB, CloudFile, from_columns, plain_name, point_table
from pdnet.palette import make_palette
from pdnet.scenes import Classes, Scene
from pdnet.scenes.cloud_sources import FileCloud
from pdnet.scenes.fields import KEPT
from pdnet.scenes.label_fields import GIVEN, UNEDITED, label_candidates, unedited_name


def cloud_name(scene: Scene) -> str:
    """The name of a scene's labelled cloud, which is one that a scene folder takes."""
    if not isinstance(source := scene.sources.cloud, FileCloud):
        return 'points.ply'
    return open_cloud(source.file).copy_name


def write_labelled_cloud(
    path: Path,
    scene: Scene,
    prediction: Prediction,
    classes: Classes,
    paint: bool,
    kept: KeptLabels | None = None,
) -> None:
    """Add `label` and `confidence`. Any codes go into `label`, and into LAS's classification."""
    added = dict(label=classes.encode(prediction.labels), confidence=prediction.confidence)
    if kept:
        added |= kept.fields(added['label'])
    added[unedited_name('label')] = added['label']
    if paint:
        added.update(zip(RGB, make_palette(len(classes))[prediction.labels].T, strict=True))
    source = scene.sources.cloud
    if not isinstance(source, FileCloud):
        cloud = scene.read_cloud(labels=False)
        table = point_table(source.axes.undo(cloud.xyz + cloud.origin), cloud.colour)
        own = {KEPT * (name in added) + name: table[name] for name in table.dtype.names or ()}
        write_ply(path, from_columns(own | added))
        return
    file = open_cloud(source.file)
    table = source.table(file)
    if isinstance(file, LasFile) and classes.codes and added['label'].dtype == np.uint8:
        added['classification'] = added['label']
    for name in label_candidates(file.fields, scene.sources.reading):
        added[unedited_name(name)] = added[name] if name in added else table[name]
    file.copy(path, _make_way(file, table, added), added)


def _make_way(file: CloudFile, table: np.ndarray, added: Collection[str]) -> dict[str, str]:
    """New names for the file's fields that would be overwritten, or mistaken for the new ones."""
    taken, renamed = set(map(plain_name, file.fields)), {}
    for field in file.fields:
        name = plain_name(field)
        if name not in added and not name.startswith((UNEDITED, GIVEN)):
            continue
        unfilled = name == 'classification' and not table[name].any()
        if not (unfilled and field == name):  # LAS's own, which held nothing worth keeping
            spellings = (f'{KEPT}{name[:22]}' + f'_{n}' * (n > 1) for n in count(1))
            renamed[field] = next(each for each in spellings if each not in taken)
            taken.add(renamed[field])
    return renamed
