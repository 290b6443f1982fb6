"""`pdnet fit` as a function."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pdnet.plugin  # noqa: F401
from pdnet.config import load_config
from pdnet.datasets.history import History, Use, trace_all
from pdnet.datasets.learnt_fields import learnt_from
from pdnet.datasets.splits import split_ids
from pdnet.engine.run_state import versions
from pdnet.engine.settings import settings_of
from pdnet.errors import InputError
from pdnet.formats.checkpoint import plain, read_checkpoint, write_checkpoint
from pdnet.labelling import held_back
from pdnet.labelling.held_back import HeldBack
from pdnet.labelling.learner import Learner
from pdnet.labelling.model import stored_form
from pdnet.labelling.scans import Scans
from pdnet.models.devices import choose_device
from pdnet.scenes import Classes, Scene, SceneFolder

_CONFIG = 'pdnet_quick'


@dataclass(frozen=True)
class Fit:
    """What `fit` did."""

    checkpoint: Path
    clicks: int
    labelled: list[str]  # the scenes whose clouds have labels
    unused: list[str]  # the scenes that have clicks, and do not train
    unlearnt: list[str]  # the classes that have neither, and are never predicted
    held_back: list[HeldBack]  # empty if there are too few labels to spare any


def fit(root: str | Path, out: str | Path, *, device: str | None = None, score: bool = True) -> Fit:
    """Fit the quick model to all the clicks and labels of a root's training scenes, and save it.

    Args:
        root: A scene folder.
        out: The checkpoint to write. It replaces an earlier quick model, and no other file.
        device: By default the GPU, if there is one.
        score: First try a fit without some of the labels, and score it on those.
    """
    folder, out = SceneFolder(root), Path(out)
    _require_replaceable(out)
    scenes = {scene: folder.scene(scene) for scene in folder.ids}
    learner = Learner(
        Scans(scenes, choose_device(device)), len(folder.classes), folder.labelled_ids()
    )
    clicked = [scene for scene in folder.training_ids() if scenes[scene].read_clicks()]
    if not (clicked or learner.labelled):
        raise InputError(
            f'{root} has no training scene with labels or clicks; `pdnet label` takes some'
        )
    found = {each: scenes[each].find_clicks(scenes[each].read_cloud(False)) for each in clicked}
    for scene in learner.scans.counting(clicked):
        learner.set_clicks(scene, *found[scene])
    checkpoint = checkpoint_of(learner, folder.class_list, sorted({*clicked, *learner.labelled}))
    write_checkpoint(checkpoint, out)
    known = zip(folder.classes, checkpoint['state_dict']['known'], strict=True)
    unlearnt = [name for name, learnt in known if not learnt]
    unused = [id for id in sorted(set(scenes) - set(clicked)) if scenes[id].read_clicks()]
    scores = _held_back(folder, learner) if score else []
    return Fit(out, len(learner.clicks or ()), list(learner.labelled), unused, unlearnt, scores)


def checkpoint_of(
    learner: Learner, classes: Classes, used: list[str], placed: bool = True
) -> dict[str, Any]:
    """Of a learner with labels in the scenes `used`. If not `placed`, it holds no coordinates."""
    if (scorer := learner.scorer()) is None:
        raise InputError('none of the labelled points is usable')
    scenes = [learner.scans.scenes[scene] for scene in used]
    traces = dict(zip(used, trace_all(scenes), strict=True))
    by_number = [traces.get(scene) for scene in learner.scans.scenes]
    sizes, state = stored_form(scorer, len(classes), learner.clicks, by_number if placed else None)
    cfg = load_config(_CONFIG)
    cfg.model.update(sizes, voxel_size=learner.scans.voxel_size)
    config = plain(cfg.to_dict())
    meta = dict(
        name=_CONFIG,
        config=config,
        settings=settings_of(config),
        classes=list(classes.names),
        codes=classes.codes,
        fields=_fields(scenes),
        split=dict(labelled=used, unlabelled=[], val=[]),
        trained_on=History().then((trace, Use(True)) for trace in traces.values()).to_plain(),
        versions=versions(),
    )
    return dict(meta=meta, state_dict=state)


def _fields(scenes: list[Scene]) -> dict[str, bool]:
    """Colour is needed if all had it, and hidden if none had. Intensity counts without colour."""
    clouds = (scene.read_cloud(labels=False) for scene in scenes)
    coloured = {cloud.has('colour') for cloud in clouds}
    if coloured != {False}:
        return dict(colour=True) if coloured == {True} else {}
    return dict(colour=False, **learnt_from(scenes, ['intensity']))


def _held_back(folder: SceneFolder, learner: Learner) -> list[HeldBack]:
    val = [
        scene
        for scene in split_ids(folder, 'val')
        if folder.scene(scene).sources.cloud.has_labels()
    ]
    scores = list(held_back.on_scenes(learner, val)) if val else []
    return [*(scores or held_back.on_blocks(learner)), *held_back.on_clicks(learner)]


def _require_replaceable(out: Path) -> None:
    try:
        if not out.exists() or read_checkpoint(out)['meta'].get('name') == _CONFIG:
            return
    except InputError:
        pass
    raise InputError(f'{out} is there, and is no quick model; move it, or change --out')
