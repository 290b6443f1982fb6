"""The one path from a scene to a model's result, for validation, tests and predictions alike."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from itertools import groupby
from typing import Any

import numpy as np
import torch
from mmdet3d.structures import Det3DDataSample
from mmengine.dataset import Compose, pseudo_collate
from torch import Tensor

from pdnet.compat.torch import return_freed_memory
from pdnet.datasets.batch import SceneBatch
from pdnet.datasets.learnt_fields import Learnt
from pdnet.errors import InputError
from pdnet.inference.passes import Readout, features, probabilities, vote
from pdnet.inference.remembering import remembering_views
from pdnet.inference.tally import Tally, for_all_points
from pdnet.inference.tiles import Tile, plan_tiles
from pdnet.models.segmentors.base import SceneSegmentor
from pdnet.models.segmentors.scan import ScanSegmentor
from pdnet.progress import progress
from pdnet.scenes import Scene


@torch.no_grad()
def infer(
    model: Any, data: dict[str, Any], readout: Readout = probabilities, keep: bool = False
) -> list[Det3DDataSample]:
    """Run each scene of a batch on its own, so that batching changes nothing.

    With `probabilities`, a sample gains what `Tally.record` lists, and if the model has `tta`, the
    voted prediction as a sample of its own in `tta`. With any other readout it gains `per_point`,
    the (N, C) means over the passes.

    Args:
        model: In eval mode. A `ScanSegmentor` bounds its own work. One of mmdetection3d's own
            segmentors is run whole, by `test_step`.
        data: A collated batch from a test pipeline.
        readout: What to take from each pass.
        keep: Keep `pts_seg_logits` of a tiled scene too, whatever their size.
    """
    device = model.data_preprocessor.device
    # spconv and Triton launch on the current GPU, wherever their tensors are.
    with torch.cuda.device(device) if device.type == 'cuda' else nullcontext():
        if isinstance(model, ScanSegmentor):
            return [_infer_scan(model, sample, readout, keep) for sample in data['data_samples']]
        if not isinstance(model, SceneSegmentor):
            if readout is not probabilities:
                raise InputError(f'a {type(model).__name__} gives probabilities and nothing else')
            return model.test_step(data)
        batch = model.data_preprocessor.upload(data['inputs'])
        for index, sample in enumerate(data['data_samples']):
            with remembering_views(model):
                _infer_one(model, batch.scenes(index, index + 1), sample, readout, keep)
    return data['data_samples']


def load_alone(pipeline: Compose, scene: Scene, learnt: Learnt | None = None) -> dict[str, Any]:
    """A batch for `infer`, of one scene whose truth is left unread."""
    start = dict(scene=scene, labelled=False, rng=np.random.default_rng(0), learnt=learnt or {})
    item = pipeline(start)
    if isinstance(item['inputs'], SceneBatch):  # collating would copy it
        return dict(inputs=item['inputs'], data_samples=[item['data_samples']])
    return pseudo_collate([item])


def _infer_scan(
    model: ScanSegmentor, sample: Det3DDataSample, readout: Readout, keep: bool
) -> Det3DDataSample:
    if readout is probabilities:
        return model.record(sample, keep)
    if readout is not features:
        raise InputError(f'a {type(model).__name__} gives probabilities and features alone')
    sample.per_point = model.extract_feat(sample)
    return sample


def _infer_one(
    model: SceneSegmentor, scene: SceneBatch, sample: Det3DDataSample, readout: Readout, keep: bool
) -> None:
    margin = model.tile_margin * model.data_preprocessor.voxel_size
    limits = model.views_per_pass, model.tile_points, margin, model.tile_regroups
    scene, tiles = plan_tiles(scene, model.data_preprocessor, *limits)
    if readout is not probabilities:
        values = None
        for tile, means in _tile_means(model, scene, tiles, readout, 0, None):
            values = means.new_empty(len(scene.xyz), means.shape[1]) if values is None else values
            values[tile.own] = means
        assert values is not None
        sample.per_point = for_all_points(values, values.new_zeros(values.shape[1]), sample)
        return
    results, small = [(sample, 0)], len(sample.get('source', scene.xyz)) <= model.tile_points
    if model.tta:
        sample.tta = Det3DDataSample()
        results.append((sample.tta, model.tta))
    for result, copies in results:
        tally = Tally(sample, tiles, model.num_classes, keep or small)
        for tile, means in _tile_means(model, scene, tiles, readout, copies, tally):
            tally.add_points(tile, means)
        tally.record(result)


def _tile_means(
    model: SceneSegmentor,
    scene: SceneBatch,
    tiles: Sequence[Tile],
    readout: Readout,
    copies: int,
    tally: Tally | None,
) -> Iterator[tuple[Tile, Tensor]]:
    """Each tile, with the mean over its passes for its own points. Views go to the `tally`."""
    # All groups that are empty give the same votes, so one pass serves them.
    passes = [
        (index, views, repeats)
        for index, tile in enumerate(tiles)
        for views, repeats in Counter(map(tuple, tile.groups)).items()
    ]
    for index, own in groupby(progress(passes, 'pass'), key=lambda each: each[0]):
        tile, total = tiles[index], scene.xyz.new_zeros(())
        part = scene.points(tile.shown)
        for _, views, repeats in own:
            votes = vote(model, part.some_views(views), readout, copies)
            total = votes.points[tile.source].mul_(repeats).add_(total)
            if tally is not None:
                tally.add_views(tile, views, votes.views, votes.points[:, :-1], votes.links)
        yield tile, total[:, :-1] / total[:, -1:]
        if len(tiles) > 1:
            return_freed_memory()
