"""The model and test pipeline that a checkpoint describes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from mmdet3d.models.segmentors import Base3DSegmentor
from mmdet3d.registry import MODELS
from mmengine.dataset import Compose
from mmengine.registry import DefaultScope

from pdnet.datasets.learnt_fields import Learnt, learnt_by
from pdnet.errors import InputError
from pdnet.formats.checkpoint import find_checkpoint, load_state, read_checkpoint
from pdnet.inference.stored_config import fit_to_device, vetted, with_rendered_views


@dataclass(frozen=True)
class Restored:
    """A checkpoint, ready to predict."""

    model: Any  # a `Base3DSegmentor` in eval mode
    meta: dict[str, Any]  # the checkpoint's
    pipeline: Compose  # the test pipeline
    all_frames: Compose  # the same, reading every frame
    learnt: Learnt

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(map(str, self.meta['classes']))

    @property
    def codes(self) -> tuple[tuple[int, ...], ...] | None:
        """Those of its `classes.txt`, if that had any."""
        codes = self.meta.get('codes')
        return codes and tuple(map(tuple, codes))


def restore_model(checkpoint: str | Path, device: torch.device, **settings: Any) -> Restored:
    """Build a checkpoint's model on `device`. `settings` override keys of its config."""
    stored = read_checkpoint(find_checkpoint(checkpoint))
    try:
        config = stored['meta']['config']
        spec = vetted(config['model'], 'MODELS')
        spec.pop('tta', None)
        fit_to_device(spec, device)
        load, *rest = vetted(config['test_dataloader']['dataset']['pipeline'], 'TRANSFORMS')
        load = with_rendered_views(load, spec)
        with DefaultScope.overwrite_default_scope('mmdet3d'):
            model = MODELS.build(dict(spec, **settings))
            pipelines = Compose([load, *rest]), Compose([dict(load, views=None), *rest])
        if not isinstance(model, Base3DSegmentor):
            raise InputError(f'its model, a {spec["type"]}, is no segmentor')
        load_state(model, stored['state_dict'])
        learnt = learnt_by(stored['meta'])
    except InputError as error:
        raise InputError(f'{checkpoint}: {error}') from error
    except (AssertionError, AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f'{checkpoint}: its model cannot be built: {error!r}') from error
    return Restored(model.to(device).eval(), stored['meta'], *pipelines, learnt)
