import math

import pytest
import torch

from pdnet.config import load_config, parse_options, shipped_configs
from pdnet.engine.teacher import teacher_of
from pdnet.evaluation.gather import paper_rows
from tests.shrink import Steps, small_config
from tests.support import build_runner

SUPERVISED = {'loss_3d', 'loss_2d'}
PSEUDO = SUPERVISED | {'loss_3d_pseudo', 'loss_2d_pseudo'}
LAST_STEP = {
    'table1_supervised': SUPERVISED,
    'table1_pseudo_labels': PSEUDO,
    'table1_pi_model': PSEUDO,
    'table1_mean_teacher': PSEUDO,
    'table3_baseline': SUPERVISED,
    'table3_model_a': PSEUDO,
    'table3_model_b': PSEUDO,
    'table3_model_c': PSEUDO | {'loss_consistency'},
    'table4_bp': PSEUDO | {'loss_consistency'},
    'pdnet_scannet_20p': PSEUDO | {'loss_consistency'},
}


def train(cfg):
    """Run without validation or checkpoints, and check that every weight got a gradient."""
    cfg.update(val_dataloader=None, val_cfg=None, val_evaluator=None)
    cfg.default_hooks.checkpoint = None
    runner = build_runner(cfg)
    steps, idle = Steps(runner), set()
    for name, weight in runner.model.named_parameters():
        if weight.requires_grad:
            idle.add(name)
            weight.register_hook(lambda grad, name=name: idle.discard(name))
    runner.train()
    assert not idle  # distributed training would fail
    assert all(math.isfinite(value) for log in steps.logs for value in log.values())
    assert all(weight.isfinite().all() for weight in runner.model.parameters())
    return steps.logs


@pytest.mark.parametrize('name', sorted(set(shipped_configs()) - {'pdnet_quick'}))
def test_every_config_takes_a_step_in_each_phase(name, rooms, trained, tmp_path):
    cfg = small_config(name, rooms, tmp_path)
    if name == 'points_only_student':
        cfg.default_hooks.pseudo_labels.teacher = str(trained / 'iter_6.pth')
    if 'spconv' in str(cfg.model):
        pytest.importorskip('spconv')
    logs = train(cfg)
    assert len(logs) == 1 + cfg.train_cfg.mixed_epochs
    if cfg.train_cfg.mixed_epochs:
        assert set(logs[1]) > set(logs[0])
    if name in LAST_STEP:
        assert {key for key in logs[-1] if key.startswith('loss_')} == LAST_STEP[name]


@pytest.mark.parametrize('heads', [3, 5])
def test_head_counts_that_do_not_divide_the_widths(heads, rooms, tmp_path):
    train(small_config('pdnet_scannet_20p', rooms, tmp_path, {'model.neck.heads': heads}))


def test_the_papers_overrides_change_a_setting_that_exists():
    for name, override in {(row['config'], row['override']) for row in paper_rows()}:
        assert name in shipped_configs()
        for key, value in parse_options(override.split()).items():
            setting = load_config(name)
            for part in key.split('.'):
                setting = setting[part]
            assert setting != value


def test_the_baseline_has_as_many_steps_as_pdnet():
    baseline, full = (load_config(n).train_cfg for n in ('table3_baseline', 'pdnet_scannet_20p'))
    assert baseline.labelled_epochs == full.labelled_epochs + full.mixed_epochs


def test_model_a_keeps_all_labels_of_a_teacher_that_is_the_student(rooms, tmp_path):
    cfg = small_config('table3_model_a', rooms, tmp_path)
    cfg.update(val_dataloader=None, val_cfg=None, val_evaluator=None)
    runner = build_runner(cfg)
    steps = Steps(runner)
    runner.train()
    assert steps.logs[1]['kept_3d'] == steps.logs[1]['kept_2d'] == 1
    torch.testing.assert_close(*(list(m.parameters()) for m in (teacher_of(runner), runner.model)))


@pytest.mark.parametrize(('epochs', 'steps'), [(1, 800), (1000, 4000), (10_000, 20_000)])
def test_the_custom_schedule_follows_the_data_within_its_limits(epochs, steps, rooms, tmp_path):
    cfg = small_config('pdnet_plus_custom', rooms, tmp_path)
    cfg.train_dataloader.batch_size = 3  # two steps an epoch
    cfg.train_cfg.update(labelled_epochs=epochs, mixed_epochs=epochs, max_iters=None)
    assert build_runner(cfg).train_loop.max_iters == steps
