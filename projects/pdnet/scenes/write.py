"""Writing a scene folder. A scene or list appears whole or not at all."""

import json
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from pdnet.errors import InputError
from pdnet.files import replacing, write_text
from pdnet.formats.images import encode_png
from pdnet.formats.ply import write_ply
from pdnet.formats.table import point_table
from pdnet.formats.text import check_id, read_meta
from pdnet.scenes.clicks import CLICKS
from pdnet.scenes.frame_names import UNPOSED
from pdnet.scenes.frames import FrameData

_PNG_SIGNATURE = b'\x89PNG'


def write_scene(
    root: str | Path,
    scene_id: str,
    *,
    xyz: np.ndarray | None = None,
    colour: np.ndarray | None = None,
    labels: np.ndarray | None = None,
    intensity: np.ndarray | None = None,
    frames: Iterable[FrameData] = (),
    intrinsics: np.ndarray | None = None,
    meta: Mapping[str, Any] | None = None,
) -> Path:
    """Write `root/scenes/scene_id`, taking `frames` one at a time, and return its path.

    Arrays are stored as PNG, and encoded images as they are. Without `xyz` there is no
    `points.ply`. A scene that is already there is replaced only if its
    `meta.json` names the same `source` as `meta`, so that an importer never destroys other data.
    Its clicks are kept.
    """
    check_id(scene_id, Path(root))
    folder = Path(root) / 'scenes' / scene_id
    source = (meta or {}).get('source')
    if folder.exists() and (
        source is None or read_meta(folder / 'meta.json').get('source') != source
    ):
        raise InputError(
            f'{folder}: another scene is already there; move it or choose another root'
        )
    with replacing(folder) as partial:
        partial.mkdir()
        if xyz is not None:
            if labels is not None and labels.dtype.itemsize == 8:  # PLY has no 64-bit integers
                labels = labels.astype(np.int32)
            write_ply(partial / 'points.ply', point_table(xyz, colour, labels, intensity))
        if intrinsics is not None:
            (partial / 'intrinsics.txt').write_bytes(_encode_matrix(intrinsics))
        for frame in frames:
            write_frame(partial, frame)
        if (folder / CLICKS).exists():
            shutil.copy2(folder / CLICKS, partial)
        if meta:
            (partial / 'meta.json').write_text(json.dumps(meta, indent=1) + '\n')
    return folder


def write_classes(root: str | Path, classes: Iterable[str]) -> None:
    """Write `root/classes.txt`."""
    write_lines(Path(root) / 'classes.txt', classes)


def write_split(root: str | Path, name: str, ids: Iterable[str]) -> None:
    """Write `root/splits/NAME.txt`."""
    write_lines(Path(root) / 'splits' / f'{name}.txt', ids)


def write_lines(path: Path, lines: Iterable[str]) -> None:
    """Write a UTF-8 list file, and any folders above it."""
    write_text(path, ''.join(f'{line}\n' for line in lines))


def _encode_matrix(matrix: np.ndarray) -> bytes:
    return ''.join(' '.join(map(repr, row)) + '\n' for row in matrix.tolist()).encode()


def write_frame(folder: Path, frame: FrameData) -> None:
    """Add a frame's files to the folder of a scene that is being written."""

    def put(kind: str, suffix: str, content: bytes) -> None:
        (folder / kind).mkdir(exist_ok=True)
        (folder / kind / f'{frame.name}{suffix}').write_bytes(content)

    def put_image(kind: str, image: np.ndarray | bytes | None) -> None:
        if image is not None:
            content = image if isinstance(image, bytes) else encode_png(image)
            put(kind, '.png' if content.startswith(_PNG_SIGNATURE) else '.jpg', content)

    if frame.pose is None:
        put_image(UNPOSED, frame.colour)
        return
    for kind, image in (('color', frame.colour), ('depth', frame.depth), ('label', frame.label)):
        put_image(kind, image)
    put('pose', '.txt', _encode_matrix(frame.pose))
    if frame.intrinsics is not None:
        put('intrinsics', '.txt', _encode_matrix(frame.intrinsics))
