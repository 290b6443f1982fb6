"""Labelling by clicks: all that the page does, without the page."""

import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any
from unicodedata import normalize

import numpy as np
from numpy.typing import ArrayLike

from pdnet.apis.click_store import ClickStore
from pdnet.apis.prediction import Prediction, Settled
from pdnet.errors import InputError
from pdnet.labelling.asking import MOST_ASKED
from pdnet.labelling.description import Progress
from pdnet.labelling.learner import Learner
from pdnet.labelling.scans import Scans
from pdnet.labelling.spreading import Labelling
from pdnet.models.devices import choose_device
from pdnet.scenes import IGNORE, Classes, Scene, SceneFolder
from pdnet.scenes.clicks import Click
from pdnet.scenes.locating import Locator

if TYPE_CHECKING:
    from pdnet.apis.labelling import Report


@dataclass(frozen=True)
class Suggestion:
    """A point that is worth a click."""

    scene: str
    point: int  # its place in the cloud
    xyz: np.ndarray  # (3,) in the coordinates of the cloud's file


@dataclass(frozen=True)
class _Change:
    scene: str
    added: Sequence[Click]
    removed: Sequence[Click]
    classes: tuple[str, ...]  # as they were called then

    def renamed(self, clicks: Sequence[Click], classes: tuple[str, ...]) -> list[Click]:
        """With the names that their classes have now."""
        reordered = set(classes[: len(self.classes)]) == set(self.classes)
        names = {} if reordered else dict(zip(self.classes, classes, strict=False))
        return [replace(click, name=names.get(click.name, click.name)) for click in clicks]


class Session:
    """Takes clicks on a root's scenes, and labels any of them from all clicks and labels so far.

    Clicks and classes are saved at once, and those of other sessions on the root count too. They
    never wait for a fit, which any other thread may be running. Clouds are taken not to change.

    Args:
        root: A scene folder.
        device: By default the GPU, if there is one.
        report: Is told how far a scene's features are. By default, the terminal is.
    """

    def __init__(
        self, root: str | Path, device: str | None = None, report: Progress | None = None
    ) -> None:
        self.folder = SceneFolder(root)
        self.root, self.scenes = self.folder.root, tuple(self.folder.ids)
        self.store = ClickStore(self.root)
        scenes = {id: self.folder.scene(id) for id in self.scenes}
        self._scans = Scans(scenes, choose_device(device), report=report)
        self._learner: Learner | None = None
        self._learning = threading.RLock()
        self._learnt: dict[str, list[Click]] = {}
        self._classes = self.store.snapshot(())[0]  # as the learner has them
        self._changes: list[_Change] = []
        self.locator = lru_cache(maxsize=2)(self._locator)
        self._given = lru_cache(maxsize=1)(self._given_labels)

    @property
    def classes(self) -> tuple[str, ...]:
        """Label i is `classes[i]`."""
        return self.store.classes().names

    def add_class(self, name: str) -> None:
        self.store.add_class(_name(name))

    def rename_class(self, old: str, new: str) -> None:
        """In `classes.txt`, and in every scene's clicks."""
        self.store.rename_class(old, _name(new))

    def click(self, scene: str, xyz: ArrayLike, classes: str | Sequence[str]) -> None:
        """Give the points at (C, 3) coordinates of the scene's cloud file a class, or one each."""
        places = _places(xyz)
        names = [classes] * len(places) if isinstance(classes, str) else list(classes)
        if len(names) != len(places) or not all(isinstance(name, str) for name in names):
            raise InputError(f'{len(places)} points need one name of a class, or one name each')
        clicks = [Click(place, _name(name)) for place, name in zip(places, names, strict=True)]
        self.locator(scene).points_of(clicks, scene)
        self._change(scene, clicks, ())

    def clicks(self, scene: str) -> tuple[np.ndarray, list[str]]:
        """A scene's (C, 3) clicks and their classes, the oldest first."""
        clicks = self.store.clicks(self._scene(scene).id)
        return np.array([click.xyz for click in clicks]).reshape(-1, 3), [c.name for c in clicks]

    def remove(self, scene: str, xyz: ArrayLike) -> None:
        """Take away the clicks at these coordinates, as `clicks` gives them."""
        places, clicks = set(_places(xyz)), self.store.clicks(self._scene(scene).id)
        if missing := places - {click.xyz for click in clicks}:
            raise InputError(f'{scene} has no click at {min(missing)}')
        self._change(scene, (), [click for click in clicks if click.xyz in places])

    def undo(self) -> str | None:
        """Take back this session's last `click` or `remove`. Returns its scene, if there is one."""
        if not self._changes:
            return None
        last, classes = self._changes.pop(), self.classes
        self.store.change(
            last.scene, *(last.renamed(c, classes) for c in (last.removed, last.added))
        )
        return last.scene

    def labels(self, scene: str) -> np.ndarray:
        """(N,) uint8 indices into `classes`; all 255 while there is nothing to learn from."""
        return self.predict(scene).labels

    def predict(self, scene: str) -> Prediction:
        """`labels`, with their confidence."""
        self._scene(scene)
        with self._learning:
            result = self._taught().label(scene)
            if result is None:
                count = len(self.locator(scene).cloud)
                return Prediction(np.full(count, IGNORE, np.uint8), np.zeros(count, 'f4'), {}, None)
            labels, confidence = result.labels().cpu().numpy(), result.confidence().cpu().numpy()
            if (given := self._given(scene)) is not None:
                kept = _kept(given, labels, result)
                np.copyto(labels, given, where=kept)
                np.copyto(confidence, 1, where=kept)
        return Prediction(labels, confidence, {}, None)

    def suggest(self, count: int = 1, scenes: Iterable[str] | None = None) -> list[Suggestion]:
        """The points most worth a click, by default over all training scenes.

        The session suggests none twice, so one that cannot be told is simply left.
        """
        if not 0 < count <= MOST_ASKED:
            raise InputError(f'ask for 1 to {MOST_ASKED:,} points at a time, not {count}')
        among = [self._scene(id).id for id in scenes or self.folder.training_ids() or self.scenes]
        with self._learning:
            asked = self._taught().ask(among, count)
        return [
            Suggestion(id, point, self.locator(id).coordinates([point])[0]) for id, point in asked
        ]

    def prepare(self, scene: str, hold: bool = False) -> None:
        """Make a scene's features ahead of their first use.

        Other threads' fits go on meanwhile, unless it is to `hold` the features in memory.
        """
        if not hold:
            self._scans.read(self._scene(scene).id)
            return
        with self._learning:
            self._scans[self._scene(scene).id]

    def export(
        self,
        out: str | Path,
        scenes: Iterable[str] | None = None,
        starting: Callable[[str], object] = str,
        **options: Any,
    ) -> 'Report':
        """Write what `pdnet predict` does, with the labels and clicks that were given marked so.

        Args:
            out: Gets a folder a scene.
            scenes: By default all.
            starting: Is called with each scene's id.
            **options: `pictures`, `paint` and `split_classes`; see `label_scenes`.
        """
        from pdnet.apis.labelling import label_scenes

        def predict(scene: Scene) -> Prediction:
            starting(scene.id)
            return self.predict(scene.id)

        paths = [self._scene(scene).path for scene in scenes or self.scenes]
        with self._learning:
            if self._taught().scorer() is None:
                raise InputError('there is nothing to export before the first click')
            source = Settled(predict, self._classes.names, self._classes.codes)
            return label_scenes(source, paths, out, **options)

    def _change(self, scene: str, added: Sequence[Click], removed: Sequence[Click]) -> None:
        self.store.change(scene, added, removed)
        self._changes.append(_Change(scene, added, removed, self.classes))

    def _taught(self) -> Learner:
        """The learner, with the clicks that are on disk now."""
        classes, clicks = self.store.snapshot(self.scenes)
        if self._learner is None or not self._keeps_labels(classes):
            self.folder = SceneFolder(self.root)
            self._scans.scenes = {id: self.folder.scene(id) for id in self.scenes}
            ids = [id for id in self.folder.labelled_ids() if id in self._scans.scenes]
            self._learner, self._learnt = Learner(self._scans, 0, ids), {}
            self._given.cache_clear()
        elif classes.names[: len(self._classes)] != self._classes.names:
            self._learnt = {}
        self._classes, self._learner.classes = classes, len(classes)
        changed = [id for id in self.scenes if clicks[id] is not self._learnt.get(id)]
        for scene in self._scans.counting([id for id in changed if clicks[id]]):
            found = self.locator(scene).resolve(clicks[scene], classes, self.store.path(scene))
            self._learner.set_clicks(scene, *found)
        for scene in (id for id in changed if not clicks[id]):
            self._learner.forget_clicks(scene)
        self._learnt = clicks
        return self._learner

    def _keeps_labels(self, new: Classes) -> bool:
        """Whether the clouds' labels mean what they did, as after a new name or a free code."""
        old = self._classes
        if len(new) < len(old) or (new.codes and new.codes[: len(old)]) != old.codes:
            return False
        added = {code for codes in (new.codes or ())[len(old) :] for code in codes}
        return not (added and added & self.store.codes_in_clouds)

    def _scene(self, scene: str) -> Scene:
        if scene not in self._scans.scenes:
            raise InputError(f'{self.root} has no scene {scene!r}')
        return self._scans.scenes[scene]

    def _locator(self, scene: str) -> Locator:
        """Holds a scene's cloud, without labels, and finds its points."""
        found = self._scene(scene)
        return Locator(found.read_cloud(labels=False), found.sources.cloud.axes)

    def _given_labels(self, scene: str) -> np.ndarray | None:
        """Those of its cloud that count, less any that an earlier prediction left."""
        if self._learner is None or scene not in self._learner.labelled:
            return None
        return self._scene(scene).read_given().labels


def _kept(given: np.ndarray, labels: np.ndarray, result: Labelling) -> np.ndarray:
    """Where a cloud's own labels stay. A click that changes one may change others likewise."""
    points, clicked = result.pins.point.cpu().numpy(), result.pins.label.cpu().numpy()
    kept, changes = given != IGNORE, np.zeros((IGNORE + 1, IGNORE + 1), bool)
    changes[given[points], clicked] = given[points] != clicked
    if result.swayed is not None and changes[:IGNORE].any():
        rows = np.flatnonzero(result.swayed.index_select(0, result.group).cpu().numpy())
        kept[rows[changes[given[rows], labels[rows]]]] = False
    kept[points] = False
    return kept


def _name(text: str) -> str:
    return normalize('NFC', text.strip())


def _places(xyz: ArrayLike) -> list[tuple[float, float, float]]:
    try:
        places = np.atleast_2d(np.asarray(xyz, float))
    except (TypeError, ValueError):
        places = np.empty(0)
    if places.shape[1:] != (3,) or not np.isfinite(places).all():
        raise InputError('clicks are finite coordinates of the shape (C, 3) or (3,)')
    return [(x, y, z) for x, y, z in places.tolist()]
