"""Label many scenes, write their files, and rank them for labelling by hand."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from tqdm import tqdm

from pdnet.apis.outputs import SUMMARY, write_prediction
from pdnet.apis.predictor import Predictor
from pdnet.errors import InputError
from pdnet.scenes import Scene
from pdnet.scenes.scene import scene_ids


@dataclass(frozen=True)
class Rank:
    """A scene's place among those worth labelling; see `Prediction`."""

    scene: str
    need: float
    confidence: float
    disagreement: float | None
    has_labels: bool


@dataclass
class Report:
    """What `label_scenes` did."""

    ranking: list[Rank] = field(default_factory=list)  # unlabelled scenes first, then by need
    failed: dict[str, str] = field(default_factory=dict)  # id: cause
    notes: list[str] = field(default_factory=list)


def label_scenes(
    predictor: Predictor,
    paths: str | Path | Iterable[str | Path],
    out: str | Path,
    pictures: bool = True,
) -> Report:
    """Write `out/ID/` for each scene, and `out/ranking.json`. A failed scene stops no other.

    A path is a scene's folder, a root that holds `scenes/`, or a point-cloud file.
    """
    scenes, out = find_scenes([paths] if isinstance(paths, str | Path) else paths), Path(out)
    _protect(scenes, out)
    out.mkdir(parents=True, exist_ok=True)
    report = Report()
    for scene in tqdm(scenes, unit='scene', disable=None):
        try:
            prediction = predictor(scene)
            figures = prediction.need, float(prediction.confidence.mean()), prediction.disagreement
            rank = Rank(scene.id, *figures, scene.has_labels)
            write_prediction(out / scene.id, scene, prediction, predictor.classes, pictures)
        except InputError as error:
            report.failed[scene.id] = str(error)
            continue
        report.ranking.append(rank)
        if unusable := int((prediction.confidence == 0).sum()):
            report.notes.append(
                f'{scene.id}: {unusable:,} points are not finite or far out, and have confidence 0'
            )
        if prediction.frames and (lost := len(scene.unposed.frames)):
            report.notes.append(
                f'{scene.id}: {lost} frames have no pose, and are labelled from their image alone'
            )
        if prediction.frames and prediction.disagreement is None:
            report.notes.append(f'{scene.id}: no frame sees a point; `pdnet check` can say why')
    report.ranking.sort(key=lambda rank: (rank.has_labels, -rank.need))
    if report.ranking:
        ranks = [asdict(rank) for rank in report.ranking]
        (out / 'ranking.json').write_text(json.dumps(ranks, indent=1) + '\n')
    return report


def find_scenes(paths: Iterable[str | Path]) -> list[Scene]:
    """The scenes at these paths, each once. Two that would share an output folder are an error."""
    found: dict[str, Scene] = {}
    for path in map(Path, paths):
        members, root = [path], path.parent if path.name == 'scenes' else path
        if (root / 'scenes').is_dir():
            members = [root / 'scenes' / scene_id for scene_id in scene_ids(root)]
        if not members:
            raise InputError(f'{root / "scenes"}: no scenes; each needs a folder of its own here')
        for scene in map(Scene, members):
            first = found.setdefault(scene.id.casefold(), scene)
            if not first.path.samefile(scene.path):
                raise InputError(
                    f'{first.path} and {scene.path} are both called {scene.id}; rename one, or '
                    'predict them into different folders'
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
        if folder.exists() and not (folder / SUMMARY).is_file() and any(folder.iterdir()):
            raise InputError(f'{folder} holds other files than a prediction; change --out')
