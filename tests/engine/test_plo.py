import shutil

import numpy as np
import torch
from mmengine.hooks import Hook

from pdnet.scenes import IGNORE, SceneFolder
from pdnet.scenes.pointfiles import read_point_table, write_ply
from tests.engine.helpers import on_cpu
from tests.support import build_runner, tiny_config


class Recorder(Hook):
    def __init__(self):
        self.outputs, self.batches = [], []

    def after_train_iter(self, runner, batch_idx, data_batch, outputs):
        self.outputs.append({name: value.item() for name, value in outputs.items()})
        self.batches.append(data_batch['inputs'])


def train(root, work_dir, options=None):
    runner, recorder = build_runner(tiny_config(root, work_dir, options)), Recorder()
    runner.register_hook(recorder)
    runner.train()
    return runner, recorder


@on_cpu
def test_labels_of_unlabelled_scenes_change_no_loss(rooms, tmp_path):
    runner, clean = train(rooms, tmp_path / 'clean')
    folder = SceneFolder(shutil.copytree(rooms, tmp_path / 'rooms'))
    for scene in map(folder.scene, runner.train_dataloader.dataset.split.unlabelled):
        table = np.array(read_point_table(scene.points_path))
        table['label'] = np.random.default_rng(0).integers(200, size=len(table))
        scene.points_path.unlink()
        write_ply(scene.points_path, table)
    assert train(folder.root, tmp_path / 'garbage')[1].outputs == clean.outputs
    assert ['loss_3d_pseudo' in step for step in clean.outputs] == [False] * 4 + [True] * 2


@on_cpu
def test_the_teacher_labels_each_point_from_the_plain_scene(rooms, tmp_path):
    options = {
        'default_hooks.pseudo_labels': dict(augment=False, cross_modal=False, threshold=0.0),
        'default_hooks.teacher.momentum': 0.0,
        'train_cfg': dict(max_iters=1, labelled_epochs=0),
    }
    runner = build_runner(tiny_config(rooms, tmp_path, options))

    class Expect(Recorder):
        def before_train_iter(self, runner, batch_idx, data_batch):
            plain = data_batch['inputs'].unlabelled().plain()
            prepared = runner.model.data_preprocessor.prepare(plain)
            logits, _ = runner.model.eval().encode_decode(prepared.inputs)
            self.labels = logits.argmax(1)[prepared.voxel]
            runner.model.train()

    runner.register_hook(expect := Expect())
    runner.train()
    assert torch.equal(expect.batches[0].pseudo.points.long(), expect.labels)
    assert expect.outputs[0]['kept_3d'] == 1


def test_deleting_every_pseudo_label_is_logged_and_costs_nothing(rooms, tmp_path):
    options = {'default_hooks.pseudo_labels': dict(cross_modal=False, threshold=1.0)}
    _, recorder = train(rooms, tmp_path, options)
    last = recorder.outputs[-1]
    assert (recorder.batches[-1].pseudo.pixels == IGNORE).all()
    assert [last[name] for name in ('kept_3d', 'kept_2d', 'loss_3d_pseudo')] == [0, 0, 0]
