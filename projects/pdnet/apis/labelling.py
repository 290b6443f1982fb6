"""Label many scenes, write their files, and rank them for labelling by hand."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pdnet.apis.class_outputs import AREAS
from pdnet.apis.kept_labels import find_kept_labels
from pdnet.apis.labelled_cloud import cloud_name
from pdnet.apis.outputs import write_prediction
from pdnet.apis.ownership import SUMMARY, replaceable
from pdnet.apis.prediction import Prediction, Settled
from pdnet.apis.ranking import Rank, read_ranking, update_ranking
from pdnet.datasets.label_images import LabelImages
from pdnet.errors import InputError
from pdnet.files import clear_leftovers
from pdnet.progress import progress
from pdnet.scenes import Classes, Scene
from pdnet.scenes.frames import some_names
from pdnet.scenes.reading import Reading
from pdnet.scenes.scene import scene_ids

if TYPE_CHECKING:
    from pdnet.apis.predictor import Predictor


@dataclass
class Report:
    """What `label_scenes` did."""

    labelled: list[str] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)  # id, or path if that is taken: cause
    notes: list[str] = field(default_factory=list)
    ranking: list[Rank] = field(default_factory=list)  # as in ranking.json, earlier runs included

    @contextmanager
    def attempt(self, name: str) -> Iterator[None]:
        """Any fault in this block is that of the scene `name`, and stops no other."""
        try:
            yield
        except (InputError, OSError) as error:
            self.failed[name] = str(error)
        except Exception as error:
            self.failed[name] = f'{type(error).__name__}: {error}'


def label_scenes(
    predictor: 'Predictor | Settled',
    paths: str | Path | Iterable[str | Path],
    out: str | Path,
    pictures: bool = True,
    paint: bool = False,
    unit: str | None = None,
    up: str | None = None,
    without: str | Sequence[str] | None = None,
    *,
    split_classes: bool = False,
    keep_labels: bool = False,
    keep_corrections: bool = False,
) -> Report:
    """Write `out/ID/` for each scene, and `out/ranking.json`. A failed scene stops no other.

    A path is a scene's folder, a root that holds `scenes/`, or a point-cloud file. For `unit`, `up`
    and `without`, see `Predictor.__call__`.

    Args:
        paint: Give the points their classes' colours.
        split_classes: Also write one cloud a class.
        keep_labels: Predict only the points that have no label.
        keep_corrections: Likewise, but renew the labels that an earlier prediction left.
    """
    if keep_labels and keep_corrections:
        raise InputError('keep either the labels or the corrections, not both')
    report, out = Report(), Path(out)
    reading = Reading.of(unit, up, without)
    scenes = _find_scenes([paths] if isinstance(paths, str | Path) else paths, reading, report)
    _protect(scenes, out)
    clear_leftovers(out)
    for scene in progress(scenes, 'scene', lambda scene: scene.id):
        with report.attempt(scene.id):
            folder, classes = out / scene.id, _classes_of(scene, predictor)
            replaceable(folder, scene, [cloud_name(scene), AREAS])  # before the wait, and after it
            keep = keep_labels or keep_corrections
            kept = find_kept_labels(scene, classes, keep_corrections) if keep else None
            prediction = _renumbered(predictor(scene), predictor.classes, classes)
            if isinstance(predictor, Settled):
                kept = find_kept_labels(scene, classes, False).agreeing(prediction)
            notes = write_prediction(
                folder, scene, prediction, classes, pictures, paint, split_classes, kept
            )
            notes += [kept.describe(prediction)] if kept and keep else []
            notes += _notes(scene, prediction, classes)
            report.labelled.append(scene.id)
            report.notes += [f'{scene.id}: {note}' for note in notes]
    try:
        report.ranking = update_ranking(out)
    except InputError as error:
        report.notes.append(str(error))
    return report


def _find_scenes(paths: Iterable[str | Path], reading: Reading, report: Report) -> list[Scene]:
    """The scenes at these paths, each once. Of two that share a name, the second fails."""
    members: list[Path] = []
    for path in map(Path, paths):
        root = path.parent if path.name == 'scenes' else path
        ids = scene_ids(root) if (root / 'scenes').is_dir() else None
        members += [path] if ids is None else [root / 'scenes' / scene_id for scene_id in ids]
        if ids == []:
            report.failed[str(path)] = 'no scenes; each needs a folder of its own in scenes/'
    found: dict[str, Scene] = {}
    for path in members:
        with report.attempt(str(path)):
            scene = Scene(path, reading=reading)
            first = found.setdefault(scene.id.casefold(), scene)
            if not first.path.samefile(scene.path):
                raise InputError(
                    f'it and {first.path} are both called {scene.id}; rename one, or predict them '
                    'into different folders'
                )
    return list(found.values())


def _protect(scenes: Sequence[Scene], out: Path) -> None:
    """Refuse an output folder that holds an input, or anything but an earlier prediction."""
    inputs = [scene.path.resolve() for scene in scenes]
    holders = {folder for path in inputs for folder in (path, *path.parents)}
    for scene in scenes:
        folder = out / scene.id
        if folder.resolve() in holders:
            raise InputError(f'{folder} holds an input, which is never overwritten; change --out')
        if folder.is_dir() and not (folder / SUMMARY).is_file() and any(folder.iterdir()):
            raise InputError(f'{folder} holds other files than a prediction; change --out')
    read_ranking(out)


def _classes_of(scene: Scene, predictor: 'Predictor | Settled') -> Classes:
    """Those of the scene's root if it has the model's, so that the output can go back into it."""
    own = scene.sources.classes
    if own is not Classes.numbered() and set(predictor.classes) <= set(own.names):
        return own
    return Classes(predictor.classes, predictor.codes)


def _renumbered(prediction: Prediction, names: Sequence[str], classes: Classes) -> Prediction:
    """With its labels, which stand for `names`, as those of `classes`."""
    table = np.array([classes.names.index(name) for name in names], np.uint8)
    if (table == np.arange(len(table))).all():
        return prediction
    frames = LabelImages({})
    for name, labels in prediction.frames.items():
        frames[name] = table[labels]
    return replace(prediction, labels=table[prediction.labels], frames=frames)


def _notes(scene: Scene, prediction: Prediction, classes: Classes) -> Iterator[str]:
    yield from scene.sources.frames.skipped()
    if (own := scene.sources.classes) not in (classes, Classes.numbered()):
        yield (
            f'classes.txt lacks {some_names([n for n in classes.names if n not in own.names])}, '
            "so the labels are numbered as the model's, and would mean something else in this root"
        )
    if unusable := int((prediction.confidence == 0).sum()):
        yield f'{unusable:,} points are not finite or far out, and have confidence 0'
    if prediction.frames and (lost := len(scene.unposed.frames)):
        yield f'{lost} frames have no pose, and are labelled from their image alone'
    if prediction.frames and prediction.disagreement is None:
        yield 'no frame sees a point; `pdnet check` can say why'
