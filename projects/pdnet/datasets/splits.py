"""Which scenes train, with or without their labels, and which are scored."""

import logging
from dataclasses import dataclass

import numpy as np
from mmengine.logging import print_log

from pdnet.errors import InputError
from pdnet.scenes import SceneFolder, read_ids

VAL_SHARE = 0.2
"""The share of labelled scenes that validates, in a folder with no split files."""


@dataclass(frozen=True)
class TrainingSplit:
    """Scene ids. The labels of the unlabelled scenes, if they have any, are never used."""

    labelled: list[str]
    unlabelled: list[str]


def split_ids(folder: SceneFolder, name: str) -> list[str]:
    """A split's scenes. Without `train.txt`, train and val are a seeded split of the rest."""
    listed = folder.split(name)
    if listed is not None:
        return listed
    if name not in ('train', 'val') or folder.split('train') is not None:
        return []
    test = set(folder.split('test') or ())
    rest = [scene for scene in folder.ids if scene not in test]
    val = folder.split('val')
    if val is None:
        wanted = set(folder.split('labelled') or ())
        labelled = [scene for scene in rest if folder.scene(scene).has_labels]
        count = min(max(round(VAL_SHARE * len(labelled)), 1), len(labelled) - 1)
        val = sorted([scene for scene in _shuffled(labelled, 0) if scene not in wanted][:count])
    return val if name == 'val' else sorted(set(rest) - set(val))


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
) -> TrainingSplit:
    """Divide the training scenes into labelled and unlabelled ones.

    The labelled scenes are the first of these that applies: those in `labelled_list`; those in the
    folder's `labelled.txt`; those that have labels, when some have none; a seeded `labelled_ratio`
    of them all. With one seed, a smaller ratio gives a subset of a larger one.
    """
    if not 0 < labelled_ratio <= 1:
        raise InputError(f'labelled_ratio must be above 0 and at most 1, not {labelled_ratio}')
    train, val = split_ids(folder, 'train'), set(split_ids(folder, 'val'))
    if folder.split('train') is None:
        _log(
            f'{folder.root} has no splits/train.txt, so it gets a seeded split: '
            f'{len(train)} scenes train and {len(val)} validate.'
        )
    count = max(round(labelled_ratio * len(train)), 1)
    if hold_out_val:
        train = [scene for scene in train if scene not in val]
    elif shared := val.intersection(train):
        _log(
            f'{len(shared)} validation scenes are also training scenes, so validation scores are '
            'too high. To choose settings, set train_dataloader.dataset.hold_out_val=True.',
            logging.WARNING,
        )

    usable = {scene for scene in train if folder.scene(scene).has_labels}
    listed = read_ids(labelled_list) if labelled_list else folder.split('labelled')
    if listed is not None:
        chosen = set(listed) - (val if hold_out_val else set())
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
        raise InputError(f'{folder.root} has no training scene with labels')
    _log(f'Training on {len(chosen)} labelled and {len(train) - len(chosen)} unlabelled scenes.')
    return TrainingSplit(sorted(chosen), sorted(set(train) - chosen))


def _shuffled(scenes: list[str], seed: int) -> list[str]:
    # RandomState's stream is frozen, so a split stays the same under every numpy release.
    ordered = sorted(scenes)
    return [ordered[index] for index in np.random.RandomState(seed).permutation(len(ordered))]


def _log(message: str, level: int = logging.INFO) -> None:
    print_log(message, logger='current', level=level)
