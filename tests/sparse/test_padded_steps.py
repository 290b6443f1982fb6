import pytest
import torch

from pdnet.tree import map_tensors
from tests.shrink import small_config
from tests.support import build_model, load_batch


class Padding:
    """A `Staging` without a second stream."""

    def __init__(self):
        self.capacities = {}

    def capacity(self, name, needed):
        return self.capacities.setdefault(name, needed + 7)

    def run(self, work):
        return work()


def prototransfer(rooms):
    cfg = small_config('prototransfer_nyuv2', rooms, None)
    cfg.model.update(channels=8, unmatched_threshold=0)
    cfg.model.backbone_3d.strides = (1, 2)
    return cfg


def pdnet_plus(rooms, neck='FeatureFusion'):
    cfg = small_config('pdnet_plus_nyuv2_20p', rooms, None)
    cfg.model.neck = dict(type=neck)
    cfg.model.backbone_3d.update(channels=(8, 8), blocks=(1, 1))
    cfg.model.backbone_2d.update(channels=(8, 8), detail_channels=4)
    cfg.train_dataloader.dataset.pipeline = [
        dict(type='LoadScene', image_size=(32, 24), views=2, training=True)
    ]
    return cfg


def with_dmf(rooms):
    return pdnet_plus(rooms, 'DualModalFusion')


@pytest.mark.parametrize('config', [prototransfer, pdnet_plus, with_dmf])
def test_padding_changes_no_step_and_hides_a_batchs_sizes(config, triton_target, rooms):
    backend, device = triton_target
    cfg = config(rooms)
    cfg.model.precision = 'float32'
    cfg.model.data_preprocessor.voxel_size = 0.8
    batch = map_tensors(lambda x: x.to(device), load_batch(cfg, [0])['inputs'])

    def step(backend, staging):
        torch.manual_seed(0)
        cfg.model.backbone_3d.backend = backend
        model = build_model(cfg).to(device)
        losses = model.losses(*model.stage(batch, staging))
        gradients = torch.autograd.grad(sum(losses.values()), model.backbone_3d.parameters())
        return model, (losses, dict(model.named_buffers()), gradients)

    model, padded = step(backend, padding := Padding())
    torch.testing.assert_close(padded, step('torch', None)[1], rtol=1e-2, atol=2e-3)

    fewer = batch.points(torch.arange(len(batch.xyz) // 3))
    staged = (model.stage(each, padding) for each in (batch, fewer))
    first, second = (map_tensors(lambda x: (x.shape, x.dtype), each) for each in staged)
    assert first == second  # as a CUDA graph needs
