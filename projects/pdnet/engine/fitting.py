"""The settings that a config leaves as 'auto', from its scenes or from its checkpoint."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from statistics import mean, median
from typing import Any

from mmengine.config import Config

from pdnet.errors import InputError
from pdnet.formats.checkpoint import read_checkpoint
from pdnet.scenes import Scene, SceneFolder
from pdnet.scenes.scale import Scale, measure_scale

AUTO = 'auto'
QUICK_MODEL = 'is a quick model: `pdnet test pdnet_quick` scores it, and `--teacher` trains from it'

_MEASURED = 8  # scenes
_TOLERATED = 2.0  # the factor by which the voxels of starting weights may be off, and be kept
_VOXELS_A_COLUMN = 1.5  # of the plan, roughly, in a scan of walls and ground


def fit_to_data(cfg: Config, checkpoint: str | Path | None) -> list[str]:
    """Settle the config in place, and return a line for each choice.

    The weights of a `checkpoint` know its settings, so those hold. With `cfg.refit` its voxel size
    gives way where it suits the scenes badly.
    """
    ours, notes = cfg.model.get('data_preprocessor', {}), list[str]()
    if isinstance(named := ours.get('features'), str) and named != AUTO:
        ours.features = [named]  # as --cfg-options gives a list of one
    epoch = cfg.get('train_cfg', {}).get('epoch_steps') == AUTO
    unsettled = epoch or AUTO in (ours.get('voxel_size'), ours.get('features'))
    needed = unsettled or any(load.get('image_size') == AUTO for load in _first_steps(cfg))
    stored = read_checkpoint(checkpoint)['meta']['config'] if checkpoint and needed else None
    if stored and stored['model'].get('type') == 'QuickModel':
        raise InputError(f'{checkpoint} {QUICK_MODEL}')
    theirs = stored['model'].get('data_preprocessor', {}) if stored else {}
    if unsettled:
        if stored and not cfg.get('refit'):
            found = dict(voxel_size=0.05, features=('colour',)) | theirs
            steps = stored.get('train_cfg', {}).get('epoch_steps')
        else:
            found, steps = _measure(cfg, theirs, notes)
        ours.update(
            {key: found[key] for key in ('voxel_size', 'features') if ours.get(key) == AUTO}
        )
        if epoch:
            cfg.train_cfg.epoch_steps = steps
    size = stored and stored['test_dataloader']['dataset']['pipeline'][0].get('image_size')
    for load in _first_steps(cfg):
        if load.get('image_size') == AUTO:
            load.image_size = tuple(size or cfg.model.backbone_2d.encoder.size)
        size = load.get('image_size', size)  # training's, for the other stages
        if _is_scan(load):
            load.voxel_size = ours.get('voxel_size', 0.05)
    return notes


def _first_steps(cfg: Config) -> list[Any]:
    loaders = (cfg.get(f'{stage}_dataloader') for stage in ('train', 'val', 'test'))
    return [loader.dataset.pipeline[0] for loader in loaders if loader]


def _is_scan(load: Any) -> bool:
    return str(load.type).endswith('LoadScan')


def _measure(cfg: Config, theirs: dict[str, Any], notes: list[str]) -> tuple[dict[str, Any], int]:
    """The preprocessor's settings for the training scenes, and the steps that cover them once."""
    folder = SceneFolder(cfg.data_root)
    ids = folder.training_ids() or folder.ids
    scales, fields = _read([folder.scene(each) for each in ids[:: -(-len(ids) // _MEASURED)]])

    given = cfg.model.data_preprocessor.get('voxel_size', 0.05)
    voxel_size = float(f'{median(scale.voxel_size for scale in scales):.2g}')
    known = theirs.get('voxel_size', 0.05)
    reason = 'to suit them'
    if given != AUTO:
        voxel_size, reason = given, 'as the config says'
    elif theirs and 1 / _TOLERATED <= known / voxel_size <= _TOLERATED:
        voxel_size, reason = known, 'as in the checkpoint'
    # Scanners differ too much in intensity to depend on it where there is colour.
    features = ['intensity' if fields == {'intensity'} else 'colour']
    features += ['shape'] * all(map(_is_scan, _first_steps(cfg)))
    features = list(theirs.get('features', ['colour'])) if theirs else features
    if (named := cfg.model.data_preprocessor.get('features', ['colour'])) != AUTO:
        features = named

    place = 'indoors' if mean(scale.indoors for scale in scales) > 0.5 else 'outdoors'
    notes.append(
        f'The scenes are {place}, about {median(scale.width for scale in scales):.3g} m wide, with '
        f'a point every {100 * median(scale.spacing for scale in scales):.3g} cm. Voxels are '
        f'{100 * voxel_size:g} cm, {reason}, with the features {" and ".join(features)}.'
    )
    loader, per_scene = cfg.train_dataloader, 1.0
    if crop := loader.dataset.pipeline[0].get('crop'):
        columns = mean(scale.width**2 for scale in scales) / voxel_size**2
        per_scene = max(_VOXELS_A_COLUMN * columns / crop, 1)
        notes.append(
            f'A step takes {loader.batch_size} crops of {crop:,} voxels, about '
            f'{voxel_size * (crop / _VOXELS_A_COLUMN) ** 0.5:.2g} m across.'
        )
    steps = max(round(per_scene * len(ids) / max(loader.batch_size, 1)), 1)
    return dict(voxel_size=voxel_size, features=features), steps


def _read(scenes: Sequence[Scene]) -> tuple[list[Scale], set[str]]:
    """The scale of those that can be read, and the optional fields that any of them has."""
    scales, fields = [], set[str]()
    for scene in scenes:
        with suppress(InputError):  # the check before the first step reports them all
            cloud = scene.read_cloud(labels=False)
            scales.append(measure_scale(cloud))
            fields.update(filter(cloud.has, ('colour', 'intensity')))
    return scales or [measure_scale(scenes[0].read_cloud(labels=False))], fields
