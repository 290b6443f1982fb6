"""Which scenes train, with or without their labels, and which are set aside to validate."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from hashlib import blake2b
from unicodedata import normalize

import numpy as np
from mmengine.logging import print_log

from pdnet.datasets.blocks import VAL_SHARE, Blocks, choose_blocks
from pdnet.datasets.history import History
from pdnet.errors import InputError
from pdnet.scenes import SceneFolder, read_ids

FEW_SCENES = 5
"""Whole scenes validate only where this many labelled ones are left to train on."""


@dataclass(frozen=True)
class TrainingSplit:
    """Scene ids. The labels of the unlabelled scenes, if they have any, are never used."""

    labelled: list[str]
    unlabelled: list[str]
    val: list[str] = field(default_factory=list)  # includes the labelled scenes that have `blocks`
    blocks: dict[str, Blocks] = field(default_factory=dict)


def is_automatic(folder: SceneFolder) -> bool:
    """Whether no file says what trains or what validates."""
    return folder.split('train') is None and folder.split('val') is None


def split_ids(folder: SceneFolder, name: str) -> list[str]:
    """A split's scenes. Without `train.txt`, train and val divide those that are not for test."""
    listed = folder.split(name)
    if listed is not None:
        return listed
    if name not in ('train', 'val') or folder.split('train') is not None:
        return []
    val = folder.split('val')
    if val is None:
        val = _set_aside(folder, folder.split('labelled') or (), History())
    return val if name == 'val' else sorted(set(non_test_ids(folder)) - set(val))


def non_test_ids(folder: SceneFolder) -> list[str]:
    return sorted(set(folder.ids) - set(folder.split('test') or ()))


def default_test_split(folder: SceneFolder) -> str:
    """'test' where that split has labels, else 'val'."""
    scenes = map(folder.scene, split_ids(folder, 'test'))
    return 'test' if any(scene.has_labels for scene in scenes) else 'val'


def training_split(
    folder: SceneFolder,
    labelled_ratio: float = 1.0,
    labelled_list: str | None = None,
    hold_out_val: bool = False,
    seed: int = 0,
    history: History | None = None,
    resumed: Sequence[str] | None = None,
) -> TrainingSplit:
    """Divide the training scenes into labelled and unlabelled ones.

    The labelled scenes are the first of these that applies: those in `labelled_list`; those in the
    folder's `labelled.txt`; those that have labels, when some have none; a seeded `labelled_ratio`
    of them all. With one seed, a smaller ratio gives a subset of a larger one.

    An automatic split validates on nothing in the `history` of the weights that the run starts
    from. It keeps the training scenes of a `resumed` run, whatever the folder has gained.
    """
    if not 0 < labelled_ratio <= 1:
        raise InputError(f'labelled_ratio must be above 0 and at most 1, not {labelled_ratio}')
    history = history or History()
    listed = read_ids(labelled_list) if labelled_list else folder.split('labelled')
    if automatic := is_automatic(folder):
        train, val = _automatic_split(folder, listed or (), history, resumed)
    else:
        train, val = split_ids(folder, 'train'), split_ids(folder, 'val')
    count = max(round(labelled_ratio * len(train)), 1)
    if hold_out_val:
        train = sorted(set(train) - set(val))

    usable = {scene for scene in train if folder.scene(scene).has_labels}
    if listed is not None:
        chosen = set(listed) - set(val if hold_out_val else ())
        if unusable := sorted(chosen - usable):
            raise InputError(
                f'{labelled_list or "splits/labelled.txt"} lists {len(unusable)} scenes that are '
                f'not training scenes with labels, such as {unusable[0]}'
            )
    elif len(usable) < len(train):
        chosen = usable
        _log('Some training scenes have no labels, so labelled_ratio is not used.')
    else:
        chosen = set(_shuffled(train, seed)[:count])
    if not chosen:
        why = train and folder.scene(train[0]).sources.cloud.why_unlabelled()
        raise InputError(
            f'{folder.root} has no training scene with labels' + f'. {why}' * bool(why)
        )
    _log(f'Training on {len(chosen)} labelled and {len(train) - len(chosen)} unlabelled scenes.')

    blocks = _held_back(folder, sorted(chosen), history) if automatic and not val else {}
    if blocks:
        _log(
            f'{folder.root} has no split files and no whole scene to spare, so in {len(blocks)} '
            f'scenes, blocks with about {VAL_SHARE:.0%} of the labels are held back to validate.'
        )
    elif automatic and val:
        _log(f'{folder.root} has no split files, so {len(val)} labelled scenes validate.')
    return TrainingSplit(sorted(chosen), sorted(set(train) - chosen), val or list(blocks), blocks)


def _automatic_split(
    folder: SceneFolder, wanted: Collection[str], history: History, resumed: Sequence[str] | None
) -> tuple[list[str], list[str]]:
    """The training scenes, and the whole scenes that validate."""
    ids = set(non_test_ids(folder))
    if resumed is None or not ids.issuperset(resumed):
        val = _set_aside(folder, wanted, history)
        return sorted(ids - set(val)), val
    others = ids - set(resumed)
    candidates = others.intersection(history.val) if history.val else others
    val = sorted(scene for scene in candidates if folder.scene(scene).has_labels)
    if added := len(others) - len(val):
        _log(f'A resumed run keeps its split, so {added} new scenes go unused.', logging.WARNING)
    return sorted(ids - others), val


def _set_aside(folder: SceneFolder, wanted: Collection[str], history: History) -> list[str]:
    """A scene's own id decides whether it validates, so that other scenes do not reshuffle it.

    Clicks alone are too few to score.
    """
    labelled = [scene for scene in non_test_ids(folder) if folder.scene(scene).has_labels]
    drawn = [scene for scene in labelled if _lot(scene) < VAL_SHARE and scene not in wanted]
    drawn = [scene for scene in drawn if folder.scene(scene).sources.cloud.has_labels()]
    val = [scene for scene in drawn if history.use_of(folder.scene(scene)) is None]
    return val if len(labelled) - len(val) >= FEW_SCENES else []


def _held_back(folder: SceneFolder, ids: list[str], history: History) -> dict[str, Blocks]:
    """A scene whose labels the starting weights know can hold back only what it did then."""
    found = {}
    for scene in map(folder.scene, ids):
        use = history.use_of(scene)
        if blocks := use.blocks if use and use.labelled else choose_blocks(scene.read_cloud()):
            found[scene.id] = blocks
    return found


def _lot(scene: str) -> float:
    """A number from 0 to 1."""
    name = normalize('NFC', scene).encode(errors='surrogateescape')
    return int.from_bytes(blake2b(name, digest_size=4).digest(), 'big') / 2**32


def _shuffled(scenes: list[str], seed: int) -> list[str]:
    # RandomState's stream is frozen, so a split stays the same under every numpy release.
    ordered = sorted(scenes)
    return [ordered[index] for index in np.random.RandomState(seed).permutation(len(ordered))]


def _log(message: str, level: int = logging.INFO) -> None:
    print_log(message, logger='current', level=level)
