"""One source, written as one scene."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import compress, count
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from pdnet.errors import InputError
from pdnet.files import replacing
from pdnet.formats.table import plain_name
from pdnet.formats.text import read_meta
from pdnet.scenes.clicks import CLICKS, read_clicks, write_clicks
from pdnet.scenes.fields import colour_of
from pdnet.scenes.frame_names import FrameKey, frame_key
from pdnet.scenes.plausibility import check_extent, check_plausible
from pdnet.scenes.reading import Reading
from pdnet.scenes.write import write_frame
from pdnet.sources.scans import orienting
from pdnet.sources.scans.agreement import as_taken
from pdnet.sources.scans.capture import Capture
from pdnet.sources.scans.class_list import ClassList
from pdnet.sources.scans.ledger import Entry
from pdnet.sources.scans.painting import paint
from pdnet.sources.scans.photos import Photo
from pdnet.sources.scans.points import Points, xyz_of
from pdnet.sources.scans.source import Source

_SAME_POINT = 1e-4  # of a cloud's length


@dataclass
class SceneJob:
    """Call it to write the scene, whole or not at all. It returns notes."""

    entry: Entry
    classes: ClassList
    threads: int = 1
    _notes: list[str] = field(default_factory=list)

    def __call__(self) -> list[str]:
        entry, source = self.entry, self.entry.source
        shared = entry.folder.parents[1] / 'meta.json'
        reading = Reading().updated(read_meta(shared), shared).updated(entry.settings, 'the flags')
        shoot = source.shoot()
        capture = Capture(shoot) if shoot else None
        if capture and source.cameras and not capture.photos:
            capture.account_for_losses(optional=False)
        with replacing(entry.folder) as folder:
            folder.mkdir()
            points = self._points(source, capture, folder, reading)
            settings = self._settings(points, capture if source.cameras else None, reading)
            points.read_as(reading.updated(settings, source.path))
            _check(points, source.path if folder in points.file.parents else points.file)
            codes, standard = ([], False) if source.class_files else points.codes()
            self.classes.refuse_clashes(codes if standard else (), points.file)
            if folder not in points.file.parents:
                points.copy_to(folder)
            if capture:
                self._write_frames(folder, capture, points)
                capture.account_for_losses(optional=not source.cameras)
                self._notes = capture.notes + self._notes + paint(points, folder)
            found = dict(codes=codes, las_codes=standard) if codes else {}
            if source.class_files:
                found = dict(given_codes=list(map(self.classes.code_of, source.class_files.names)))
            meta = settings | entry.record(folder, settings, found)
            (folder / 'meta.json').write_text(json.dumps(meta, indent=1) + '\n')
            self._notes += _carry_clicks(entry.folder, folder, points)
            self._notes += entry.make_room()
        return self._notes

    def _points(
        self, source: Source, capture: Capture | None, folder: Path, reading: Reading
    ) -> Points:
        if source.class_files:
            path, notes = source.class_files.write(folder, self.classes.code_of)
            self._notes += notes
            points = Points(path, reading)
            if capture and not capture.fits(points, capture.landmarks()):
                raise capture.misfit(source.class_files.folder)
            return points
        if capture and source.cameras:
            return capture.choose_points(source.clouds, folder, reading)
        points = Points(source.path, reading)
        if capture and capture.photos and (colour := colour_of(points.some)) is not None:
            capture.photos, notes = as_taken(capture.photos, xyz_of(points.some), colour)
            self._notes += notes
        return points

    def _settings(self, points: Points, capture: Capture | None, given: Reading) -> dict[str, Any]:
        """The keys of `meta.json`. What the file declares goes first, and then what was given."""
        settings, read = dict(self.entry.settings), points.rows.dtype.names or ()
        if self.entry.source.class_files:
            settings.pop('label_field', None)
            if 'classification' in read and points.rows['classification'].any():
                settings['label_field'] = 'label'
        elif given.label_field and plain_name(given.label_field) not in read:
            settings.pop('label_field', None)
            self._notes.append(
                f'has no field {given.label_field}, but {", ".join(points.opened.fields)}'
            )
        if points.declares_unit:
            settings.pop('unit', None)
        if capture is None:
            return settings
        shoot, photos, axes = capture.shoot, capture.photos, points.axes
        if shoot.metric:  # its depth is in metres, whatever was given for other sources
            settings['unit'] = 'm'
        gps, xyz = orienting.by_gps(photos), xyz_of(points.some)
        up = axes.turn[2]
        if shoot.up and not given.up:
            settings['up'] = shoot.up
        elif not axes.up_known:
            up = orienting.guess_up(photos, xyz) if gps.up is None else gps.up
            settings['up'] = orienting.named_up(up)
            why = (
                'a guess from how the photos were held' if gps.up is None else "by the photos' GPS"
            )
            self._notes.append(f'up is {settings["up"]}, {why}; --up sets it')
        if not (shoot.metric or axes.unit_known):
            unit = gps.unit or orienting.guess_unit(photos, xyz, orienting.named_up(up))
            settings['unit'] = 'm' if unit == 1 else float(f'{unit:.4g}')
            why = "by the photos' GPS" if gps.unit else 'a guess, as nothing gives its scale'
            self._notes.append(f'a unit is {unit:.4g} m, {why}; --unit sets it')
        return settings

    def _write_frames(self, folder: Path, capture: Capture, points: Points) -> None:
        up, xyz = points.axes.turn[2], xyz_of(points.some)

        def write(photo: Photo, name: str) -> None:
            try:
                frames = photo.frames(name, up, xyz, capture.shoot.metric)
            except InputError as error:
                return capture.lose(str(error))
            for frame in frames:
                write_frame(folder, frame)

        with ThreadPoolExecutor(self.threads) as pool:  # decoding and warping release the lock
            list(pool.map(write, capture.photos, _frame_names(capture.photos)))


def _check(points: Points, where: Path) -> None:
    """Stop now, with its cause, a scene that every later command would stop."""
    cloud = points.read(labels=False)
    check_extent(cloud, points.axes, where)
    check_plausible(cloud, points.axes, [], where)


def _frame_names(photos: Sequence[Photo]) -> Iterator[str]:
    """The photos' own, as far as they are fit for files and tell the frames apart."""
    taken: set[FrameKey] = set()
    for photo in photos:
        name = stem = re.sub(r'[^\w-]+', '_', os.path.splitext(photo.shot.name)[0])
        for number in count(2):
            if frame_key(name.lower()) not in taken:
                break
            name = f'{stem}_{number}'
        taken.add(frame_key(name.lower()))
        yield name


def _carry_clicks(old: Path, new: Path, points: Points) -> list[str]:
    """Those of an earlier import that are on a point of this one. It may be another scan."""
    if not (clicks := (file := read_clicks(old / CLICKS)).clicks):
        return []
    xyz = xyz_of(points.rows)
    xyz = xyz[np.isfinite(xyz).all(axis=1)]
    gaps = KDTree(xyz, balanced_tree=False).query([click.xyz for click in clicks])[0]
    same = gaps <= _SAME_POINT * np.ptp(np.quantile(xyz, [0.01, 0.99], axis=0), axis=0).max()
    write_clicks(new / CLICKS, file, compress(clicks, same))
    return [f'{same.sum()} of its {len(clicks)} clicks are on points of the new cloud, and stay']
