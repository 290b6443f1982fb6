import pytest
import torch
from mmengine.hooks import Hook

from pdnet.engine.graphs import Replay
from pdnet.models.preprocessor import ScenePreprocessor
from tests.engine.test_plo import train
from tests.support import build_runner, tiny_config

pytestmark = pytest.mark.gpu

LONGER = {
    'model.backbone_3d.backend': 'triton',
    'train_cfg.max_iters': 18,
    'optim_wrapper.optimizer.lr': 0.002,
}


def test_a_replay_follows_new_values_and_new_shapes():
    replay = Replay(lambda tree: tree['x'] * 2)
    for step, size in enumerate([3] * 4 + [5] * 4):
        x = torch.full((size,), step, device='cuda')
        assert replay(dict(x=x)).tolist() == [2 * step] * size
    assert replay.captures == 2


def test_graphed_training_gives_the_eager_losses(rooms, tmp_path):
    runner, graphed = train(rooms, tmp_path / 'graphed', LONGER)
    _, eager = train(rooms, tmp_path / 'eager', LONGER | {'train_cfg.cuda_graphs': False})
    assert runner.train_loop.train_step.replay.captures >= 2
    for ours, expected in zip(graphed.outputs, eager.outputs, strict=True):
        assert ours['loss'] == pytest.approx(expected['loss'], rel=0.02)
        assert ours['loss_3d'] == pytest.approx(expected['loss_3d'], rel=0.005)


@pytest.mark.parametrize('backend', ['torch', 'triton'])
def test_only_geometry_waits_for_the_device(backend, rooms, tmp_path, monkeypatch):
    def may_sync(*args, prepare=ScenePreprocessor._prepare, **kwargs):
        mode = torch.cuda.get_sync_debug_mode()
        torch.cuda.set_sync_debug_mode(0)
        prepared = prepare(*args, **kwargs)
        torch.cuda.set_sync_debug_mode(mode)
        return prepared

    class ForbidSyncs(Hook):
        priority = 'LOWEST'

        def after_train_iter(self, runner, batch_idx, data_batch, outputs):
            torch.cuda.set_sync_debug_mode('error' if 20 <= batch_idx < 25 else 0)

    monkeypatch.setattr(ScenePreprocessor, '_prepare', may_sync)
    options = {
        'model.backbone_3d.backend': backend,
        'train_cfg': dict(max_iters=28, labelled_epochs=0),
        'default_hooks.logger.interval': 50,
    }
    runner = build_runner(tiny_config(rooms, tmp_path, options))
    runner.register_hook(ForbidSyncs())
    try:
        runner.train()
    finally:
        torch.cuda.set_sync_debug_mode(0)
    assert (runner.iter, runner.train_loop.graphed) == (28, backend == 'triton')
