"""Where a scene's points come from: a file or arrays here, and depth or a sweep elsewhere."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from pdnet.errors import InputError
from pdnet.formats.clouds import open_cloud
from pdnet.formats.crs import Units, UnitsError
from pdnet.formats.meshes import ADDED_VERTEX
from pdnet.formats.table import XYZ, CloudFile, decoding, plain_name, point_table
from pdnet.limits import IGNORE, MAX_CLASSES, MAX_POINTS
from pdnet.scenes.axes import Axes, find_axes
from pdnet.scenes.cache import cached_table
from pdnet.scenes.classes import Classes
from pdnet.scenes.cloud import Cloud, cloud_from_table, median_point, some_points
from pdnet.scenes.fields import colour_of, measured_fields
from pdnet.scenes.label_fields import LabelFields
from pdnet.scenes.reading import Reading, how_to_set

_HUGE = 150.0  # metres along every axis, which few sites have and a room in centimetres does


class CloudSource(ABC):
    """Nothing is read until it is asked for."""

    where: Path  # what messages name
    lifted = False  # whether the points come from the frames, and so cannot test them

    @property
    @abstractmethod
    def axes(self) -> Axes:
        """From the user's coordinates, in which the poses are too, to metres with z up."""

    @abstractmethod
    def read(self, labels: bool) -> Cloud:
        """With `labels=False` the labels are not looked at, and all `IGNORE`."""

    def has_labels(self) -> bool:
        """Whether any point has a label. Those that cannot be read count; `read` says why."""
        return False

    def guessed(self) -> np.ndarray | None:
        """(N,) whether a label is still as a model predicted it, where the cloud shows that."""
        return None

    def stored_codes(self) -> set[int]:
        """The values that its labels have in its file, also those that stand for no class."""
        return set()

    def notes(self) -> list[str]:
        """What a user who checks the scene should know about how it was read."""
        return []

    def why_unlabelled(self) -> str | None:
        """Where labels were looked for, and what else there is."""
        return None


class FileCloud(CloudSource):
    """A file in any of the formats. `originals` are those beside it that it takes the place of."""

    file: Path

    def __init__(
        self, path: Path, classes: Classes, reading: Reading, originals: Sequence[Path] = ()
    ) -> None:
        self.where = self.file = path
        self._classes, self._reading, self._originals = classes, reading, originals

    @cached_property
    def axes(self) -> Axes:
        """What the file declares holds, unless it cannot be or the scene's own setting differs."""
        file, reading = open_cloud(self.file), self._reading
        given = reading.units
        sample, up = partial(self._sample, file), reading.up or self._declared_up(file)
        if 'unit' not in reading.own:
            try:
                with decoding(self.file):
                    if (declared := file.units()) and not _doubtful(declared, sample):
                        return find_axes(declared, up, sample, self.file)
            except UnitsError as error:
                if given is None:
                    raise InputError(f'{error}; {how_to_set("unit", "m")}') from error
        return find_axes(given, up, sample, self.file)

    def read(self, labels: bool) -> Cloud:
        file = open_cloud(self.file)
        table = self.table(file)
        centre = median_point(table, self.file)
        cloud = cloud_from_table(
            table, centre, self.axes, self._labels(file, table) if labels else None
        )
        return cloud.without(['colour']) if _painted(cloud.colour) else cloud

    def has_labels(self) -> bool:
        file = open_cloud(self.file)
        table = self.table(file)
        try:
            labels = self._labels(file, table)
        except InputError:
            return True
        return labels is not None and bool((labels != IGNORE).any())

    def guessed(self) -> np.ndarray | None:
        file = open_cloud(self.file)
        table, fields = self.table(file), self._label_fields(file)
        return None if fields.values(table) is None else fields.guessed(table)

    def stored_codes(self) -> set[int]:
        file = open_cloud(self.file)
        values = self._label_fields(file).values(self.table(file))
        return set() if values is None else {int(x) for x in np.unique(values) if np.isfinite(x)}

    def notes(self) -> list[str]:
        file = open_cloud(self.file)
        notes = file.notes() + [
            f'{self.file.name} is read in the place of {each.name}' for each in self._originals
        ]
        if not (self.axes.scale == 1).all():
            sizes = ', '.join(f'{size:.6g}' for size in self.axes.scale)
            notes.append(f'a unit of x, y and z is {sizes} m')
        table, fields = self.table(file), self._label_fields(file)
        if (colour := colour_of(table)) is not None and _painted(colour):
            notes.append("its colours are a prediction's classes, and count as no colour")
        if (values := fields.values(table)) is None:
            return [*notes, fields.describe()] if fields.others else notes
        if (guessed := fields.guessed(table)) is not None and guessed.any():
            notes.append(
                f'{guessed.sum():,} labels are as a model predicted them, and train and score as '
                'true; set those that you have not looked at to no label'
            )
        if self._classes.codes is not None:
            left_out = values[(self._classes.decode(values, self.file) == IGNORE) & (values >= 0)]
            codes, counts = (each[:12] for each in np.unique(left_out, return_counts=True))
            listed = ', '.join(f'{c:g} ({n:,} points)' for c, n in zip(codes, counts, strict=True))
            notes += [f'codes that classes.txt omits are unlabelled: {listed}'] * bool(listed)
        return notes

    def why_unlabelled(self) -> str:
        return self._label_fields(open_cloud(self.file)).describe()

    def _declared_up(self, file: CloudFile) -> str | None:
        """An editor drops the comment by which a mesh's prediction declares it, but no field."""
        of_a_mesh = plain_name(ADDED_VERTEX) in map(plain_name, file.fields)
        if of_a_mesh and self._originals and not file.up:
            return open_cloud(self._originals[0]).up
        return file.up

    def _sample(self, file: CloudFile) -> np.ndarray:
        return some_points(self.table(file), self.file)

    def _label_fields(self, file: CloudFile) -> LabelFields:
        return LabelFields(self.file, file.fields, self._classes, self._reading)

    def _labels(self, file: CloudFile, table: np.ndarray) -> np.ndarray | None:
        values = self._label_fields(file).values(table)
        return None if values is None else self._classes.decode(values, self.file)

    def table(self, file: CloudFile) -> np.ndarray:
        """The columns that a scene is made from, as they are stored."""
        fields = self._label_fields(file).wanted() | measured_fields(file.fields)
        if not set(XYZ) <= fields.keys():
            raise InputError(
                f'{self.file}: the points need x, y and z, but have {", ".join(file.fields)}'
            )
        if file.lost_colour and 'colour' not in self._reading.without:
            raise InputError(f'{file.lost_colour}, or {how_to_set("without", "colour")}')
        with decoding(self.file):
            if file.slow:
                sources = [self.file, *file.companions]
                return cached_table(self.file, sources, fields, lambda: file.read(fields))
            return file.read(fields)


def _painted(colour: np.ndarray) -> bool:
    """Whether these are a prediction's class colours, from which a model would read the labels.

    The colours alone tell, since editors drop the fields that mark a prediction.
    """
    from pdnet.palette import make_palette

    some = colour[:: len(colour) // 1000 + 1, None]
    return bool((some == make_palette(MAX_CLASSES)).all(axis=2).any(axis=1).all())


class NoCloud(CloudSource):
    """For a scene of images alone."""

    where = Path('the images')
    axes = Axes(np.eye(3), np.ones(3), True, True)

    def read(self, labels: bool) -> Cloud:
        xyz, colour = np.empty((0, 3), np.float32), np.empty((0, 3), np.uint8)
        return Cloud(xyz, np.zeros(3), colour, None, np.empty(0, np.uint8))


class ArrayCloud(CloudSource):
    """(N, 3) coordinates, with (N, 3) RGB and (N,) intensities, in the ranges that files have."""

    where = Path('the arrays')

    def __init__(
        self,
        xyz: ArrayLike,
        colour: ArrayLike | None = None,
        intensity: ArrayLike | None = None,
        reading: Reading | None = None,
    ) -> None:
        xyz = _numbers('the coordinates', xyz, (None, 3))
        if not 0 < len(xyz) <= MAX_POINTS:
            raise InputError(f'the coordinates have no points, or more than {MAX_POINTS:,}')
        colour = None if colour is None else _numbers('colour', colour, xyz.shape)
        intensity = None if intensity is None else _numbers('intensity', intensity, (len(xyz),))
        self._table = point_table(xyz, colour, intensity=intensity)
        self._reading = reading or Reading()

    @cached_property
    def axes(self) -> Axes:
        sample = partial(some_points, self._table, self.where)
        return find_axes(self._reading.units, self._reading.up, sample, self.where)

    def read(self, labels: bool) -> Cloud:
        return cloud_from_table(self._table, median_point(self._table, self.where), self.axes, None)


def _doubtful(declared: Units, sample: Callable[[], np.ndarray]) -> bool:
    """E57 and glTF are metres by definition, and exporters write millimetres there all the same."""
    if declared != Units(1.0):
        return False
    low, high = np.quantile(sample(), [0.01, 0.99], axis=0)
    return bool((high - low).min() > _HUGE)


def _numbers(what: str, values: ArrayLike, shape: tuple[int | None, ...]) -> np.ndarray:
    array = np.asarray(values)
    if array.ndim != len(shape) or array.shape != (shape[0] or len(array), *shape[1:]):
        wanted = str(shape).replace('None', 'N')
        raise InputError(f'{what} must have the shape {wanted}, not {array.shape}')
    if array.dtype.kind not in 'fiu':
        raise InputError(f'{what} must be numbers, not {array.dtype}')
    return array
