import torch

from pdnet.tree import map_tensors
from tests.shrink import small_config
from tests.support import build_model, load_batch


class Padding:
    """A `Staging` without a second stream."""

    def capacity(self, name, needed):
        return needed + 7

    def run(self, work):
        return work()


def test_padding_changes_no_step_of_prototransfer(triton_target, rooms):
    backend, device = triton_target
    cfg = small_config('prototransfer_nyuv2', rooms, None)
    cfg.model.update(precision='float32', channels=8, unmatched_threshold=0)
    cfg.model.data_preprocessor.voxel_size = 0.8
    cfg.model.backbone_3d.strides = (1, 2)
    batch = map_tensors(lambda x: x.to(device), load_batch(cfg, [0])['inputs'])

    def step(backend, staging):
        torch.manual_seed(0)
        cfg.model.backbone_3d.backend = backend
        model = build_model(cfg).to(device)
        losses = model.losses(*model.stage(batch, staging))
        gradients = torch.autograd.grad(sum(losses.values()), model.backbone_3d.parameters())
        return losses, model.bank.prototypes, gradients

    torch.testing.assert_close(step(backend, Padding()), step('torch', None), rtol=1e-2, atol=2e-3)
