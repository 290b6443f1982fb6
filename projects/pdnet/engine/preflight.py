"""Checks that run before the first step, so that a fault does not cost a long run."""

from itertools import islice
from typing import Any

import numpy as np
import torch
from mmdet3d.registry import HOOKS
from mmengine.dist import all_gather_object
from mmengine.hooks import Hook
from mmengine.runner import Runner
from torch.utils.data import DataLoader, Dataset

from pdnet.engine.teacher import student_of
from pdnet.errors import InputError
from pdnet.scenes.check import diagnose
from pdnet.scenes.images import ends_properly, open_image
from pdnet.scenes.parallel import usable_cores

MIN_SEEN_SHARE = 0.002
"""Even wrong poses link a few points by chance. One right view of a room sees 3% or more."""

_SCENES_PER_JOB = 32


@HOOKS.register_module()
class SceneCheckHook(Hook):
    """Loads every training and validation scene once before a new run, over all cores and ranks.

    Views that this load does not draw are only checked for having been cut short.
    """

    priority = 'HIGHEST'

    def before_train(self, runner: Runner) -> None:
        if runner.resumed_from is not None:
            return
        loops = [loop for loop in (runner.val_loop, runner.train_loop) if loop is not None]
        runner.logger.info('Checking the scenes.')
        for loop in loops:
            own = _faults(loop.dataloader, runner.rank, runner.world_size)
            if faults := sorted(fault for part in all_gather_object(own) for fault in part):
                more = f' ({len(faults) - 1} more scenes fail; `pdnet check` shows them all)'
                raise InputError(faults[0] + more * (len(faults) > 1))


def _faults(loader: DataLoader, rank: int, ranks: int) -> list[str]:
    """Why each of this rank's share of the scenes cannot be loaded, for those that cannot."""
    trial = _Trial(loader.dataset)
    places = range(len(trial.dataset))[rank::ranks]
    workers = min(loader.num_workers or usable_cores() // ranks, len(places) // _SCENES_PER_JOB)
    jobs = DataLoader(
        trial, _SCENES_PER_JOB, sampler=places, num_workers=workers if workers > 1 else 0
    )
    return [fault for job in jobs for fault in job if fault]


class _Trial(Dataset[str]):
    """In place of each of a dataset's items, the fault in loading it, or ''."""

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset

    def __getitem__(self, place: int) -> str:
        try:
            self.dataset[place]
            for frame in self.dataset.scenes[place].frames:
                for path in filter(None, (frame.colour_path, frame.depth_path)):
                    if not ends_properly(path):
                        with open_image(path) as image:
                            image.load()
        except InputError as error:
            return str(error)
        return ''


@HOOKS.register_module()
class LinkCheckHook(Hook):
    """Refuses to train when no scene's points line up with its views, as with wrong poses.

    Args:
        scenes: How many training scenes with frames to try.
    """

    def __init__(self, scenes: int = 8) -> None:
        self.scenes = scenes

    @torch.no_grad()
    def before_train(self, runner: Runner) -> None:
        if runner.resumed_from is not None:
            return
        dataset = runner.train_dataloader.dataset
        preprocessor: Any = student_of(runner).data_preprocessor
        order = np.random.default_rng(0).permutation(len(dataset)).tolist()
        faults = []
        for place in islice(
            (place for place in order if dataset.scenes[place].frames), self.scenes
        ):
            scene, batch = dataset.scenes[place], preprocessor.upload(dataset[place]['inputs'])
            linked = len(preprocessor.link(batch).point) > MIN_SEEN_SHARE * len(batch.xyz)
            causes = diagnose(scene)  # wrong poses can still link a floor
            if linked and not causes:
                return
            faults.append(f'{scene.id}: {"; ".join(causes) or "its views see almost no point"}')
        if not faults:
            raise InputError(
                'no training scene has a usable frame. `pdnet check` shows what is missing.'
            )
        raise InputError(
            f'the training scenes link to no image, or link wrongly. In {faults[0]}. `pdnet check` '
            'shows every scene; if its pictures look right, set default_hooks.links=None.'
        )
