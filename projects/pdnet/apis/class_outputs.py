"""What a prediction has for each class: a row of a table, and perhaps a cloud."""

import csv
import re
from pathlib import Path
from unicodedata import normalize

import numpy as np

from pdnet.errors import InputError
from pdnet.evaluation.area import mesh_areas, point_areas
from pdnet.formats.clouds import open_cloud
from pdnet.formats.table import decoding
from pdnet.formats.text import as_cell
from pdnet.scenes import Classes, Cloud

AREAS, CLASS_FOLDER = 'areas.csv', 'classes'

_OPEN_AT_ONCE = 64  # files; macOS allows a process 256
_LONGEST_NAME = 120  # bytes
_FORBIDDEN = re.compile(r'[\x00-\x1f\x7f<>:"/\\|?*]')
_DEVICE = re.compile(r'(con|prn|aux|nul|com\d|lpt\d) *(?=\.|$)', re.IGNORECASE)  # of Windows


def class_areas(
    path: Path, cloud: Cloud, labels: np.ndarray, count: int
) -> tuple[np.ndarray, str, list[str]]:
    """Square metres by label for the cloud in this file, 'faces' or 'points', and any notes."""
    notes = []
    try:
        with decoding(path):
            triangles = open_cloud(path).triangles()
    except InputError:
        triangles, notes = None, ['its faces are damaged, so areas are estimated from its points']
    if triangles is not None:
        return mesh_areas(cloud.xyz, triangles, labels, count), 'faces', notes
    rows = slice(None) if cloud.usable is None else cloud.usable
    return point_areas(cloud.xyz[rows], labels[rows], count), 'points', notes


def write_areas(path: Path, classes: Classes, labels: np.ndarray, areas: np.ndarray) -> None:
    """A row a class. The BOM tells Excel that this is UTF-8."""
    names = map(as_cell, classes.names)
    values = classes.encode(np.arange(len(classes)))
    points = np.bincount(labels, minlength=len(classes))
    with path.open('w', encoding='utf-8-sig', newline='') as out:
        table = csv.writer(out)
        table.writerow(['class', 'label', 'points', 'area_m2'])
        # Three decimals would be read as thousands where the decimal mark is a comma.
        table.writerows(zip(names, values, points, map('{:.4f}'.format, areas), strict=True))


def write_class_files(cloud: Path, folder: Path, classes: Classes, labels: np.ndarray) -> None:
    """Cut a labelled cloud's file into one for each class that has points."""
    folder.mkdir()
    names, present = file_names(classes.names), np.flatnonzero(np.bincount(labels)).tolist()
    for start in range(0, len(present), _OPEN_AT_ONCE):
        some = present[start : start + _OPEN_AT_ONCE]
        open_cloud(cloud).split(labels, {k: folder / f'{names[k]}{cloud.suffix}' for k in some})


def file_names(names: tuple[str, ...]) -> list[str]:
    """Stems that are distinct and allowed on Windows, macOS and Linux."""
    stems: dict[str, str] = {}
    for name in names:
        stem = _FORBIDDEN.sub('_', normalize('NFC', name)).encode()[:_LONGEST_NAME]
        safe = stem.decode(errors='ignore').strip(' .-') or 'class'
        safe = '_' * bool(_DEVICE.match(safe)) + safe
        while safe.casefold() in stems:
            safe += f'_{len(stems)}'
        stems[safe.casefold()] = safe
    return list(stems.values())
