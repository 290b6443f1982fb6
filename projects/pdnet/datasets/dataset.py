"""Datasets over a scene folder."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from mmdet3d.registry import DATASETS
from mmengine.dataset import Compose
from torch.utils.data import Dataset

from pdnet.datasets.splits import default_test_split, split_ids, training_split
from pdnet.errors import InputError
from pdnet.palette import make_palette
from pdnet.scenes import IGNORE, SceneFolder


class Draw(NamedTuple):
    """A scene's place in a dataset, and the seed of its views and augmentations."""

    place: int
    seed: tuple[int, ...]


def metainfo_of(classes: Sequence[str]) -> dict[str, Any]:
    """The metainfo that mmdetection3d expects of a segmentation dataset."""
    return dict(
        classes=list(classes),
        palette=make_palette(len(classes)).tolist(),
        label2cat=dict(enumerate(classes)),
        ignore_index=IGNORE,
    )


class _FolderDataset(Dataset[dict[str, Any]]):
    """Runs a pipeline on dict(scene=Scene, labelled=bool, rng=Generator)."""

    def __init__(
        self, folder: SceneFolder, ids: Sequence[str], labelled: int, pipeline: Sequence[dict]
    ) -> None:
        self.scenes = [folder.scene(scene) for scene in ids]
        self.metainfo = metainfo_of(folder.classes)
        self.pipeline = Compose(pipeline)
        self._labelled = labelled

    def __len__(self) -> int:
        return len(self.scenes)

    def __getitem__(self, index: int | Draw) -> dict[str, Any]:
        place, seed = index if isinstance(index, Draw) else (index, (index,))
        rng = np.random.default_rng(seed)
        return self.pipeline(
            dict(scene=self.scenes[place], labelled=place < self._labelled, rng=rng)
        )


@DATASETS.register_module()
class SceneDataset(_FolderDataset):
    """The scenes of one split, for scoring.

    Args:
        data_root: A scene folder.
        pipeline: Transforms, from `LoadScene` on.
        split: A split's name. None takes 'test' where that has labels, else 'val'.
    """

    def __init__(self, data_root: str, pipeline: Sequence[dict], split: str | None = None) -> None:
        folder = SceneFolder(data_root)
        split = split or default_test_split(folder)
        ids = split_ids(folder, split)
        if not ids:
            raise InputError(
                f'{data_root} has no scenes in its {split} split; list some in '
                f'splits/{split}.txt, or choose another with --split, such as train'
            )
        super().__init__(folder, ids, len(ids), pipeline)
        self.metainfo['split'] = split


@DATASETS.register_module()
class SemiSupervisedSceneDataset(_FolderDataset):
    """The training scenes, labelled ones first. See `training_split` for the other arguments."""

    def __init__(
        self,
        data_root: str,
        pipeline: Sequence[dict],
        labelled_ratio: float = 1.0,
        labelled_list: str | None = None,
        hold_out_val: bool = False,
        split_seed: int = 0,
    ) -> None:
        folder = SceneFolder(data_root)
        self.split = training_split(folder, labelled_ratio, labelled_list, hold_out_val, split_seed)
        ids = self.split.labelled + self.split.unlabelled
        super().__init__(folder, ids, len(self.split.labelled), pipeline)
