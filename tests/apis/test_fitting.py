import shutil

import numpy as np
import pytest
import torch

from pdnet.apis import Predictor, Session, fit, label_scenes, test, train
from pdnet.cli import main
from pdnet.errors import InputError
from pdnet.formats.checkpoint import SHIPPED, read_checkpoint
from pdnet.scenes import IGNORE, Scene, write_classes, write_scene, write_split
from tests.quick import CLASSES, site, some_clicks, write_sites
from tests.shrink import small_config

pytestmark = pytest.mark.usefixtures('quick')


@pytest.fixture
def root(tmp_path):
    """Clicks on 'a', one of them odd, and a labelled 'b' for testing."""
    a = write_sites(root := tmp_path / 'root', a=site())['a']
    write_scene(root, 'b', **site(9.0))
    write_split(root, 'test', ['b'])
    session, (points, names) = Session(root), some_clicks(a, 5)
    session.click('a', a['xyz'][[*points, 0, 1]], [*names, 'house', 'ground'])
    return root


@pytest.fixture
def model(root):
    return fit(root, root / 'model.pth').checkpoint


def test_a_fitted_model_labels_as_the_session_does(root, model):
    predictor, session = Predictor(model), Session(root)
    assert predictor.classes == CLASSES
    for name in 'ab':
        ours, theirs = predictor(root / 'scenes' / name, probabilities=True), session.predict(name)
        assert (ours.labels == theirs.labels).mean() > 0.999
        np.testing.assert_allclose(ours.confidence, theirs.confidence, atol=0.02)
        np.testing.assert_allclose(ours.probabilities.max(1), ours.confidence, atol=1e-4)
    assert predictor.features(root / 'scenes/a').shape == (len(site()['xyz']), 397)


def test_clicks_hold_in_a_shuffled_copy_and_in_no_other_scan(model):
    a, predictor = site(), Predictor(model)
    order = np.random.default_rng(0).permutation(len(a['xyz']))
    labels = predictor(a['xyz'][order], a['colour'][order]).labels[order.argsort()]
    assert labels[:2].tolist() == [1, 0]
    other = site(9.0, 0.2)
    assert predictor(other['xyz'], other['colour']).confidence[0] < 1


def test_the_commands_take_a_fitted_model(root, tmp_path, capsys):
    model = str(tmp_path / 'new/model.pth')
    assert main(['fit', str(root), '--out', model]) == 0
    assert 'On 17 clicks, each held back' in capsys.readouterr().out
    assert main(['predict', model, str(root), '--out', str(tmp_path / 'out'), '--keep-labels']) == 0
    assert 'a: kept the labels of 17 of' in capsys.readouterr().out
    assert Scene(tmp_path / 'out/a').read_cloud().labels[:2].tolist() == [1, 0]
    assert main(['strip', model, str(tmp_path / 'stripped.pth')]) == 0
    scores = test('pdnet_quick', tmp_path / 'stripped.pth', root, tmp_path, show_dir=tmp_path)
    assert (scores['ids'], scores['held_out']) == (['b'], True)
    assert scores['3d/mIoU'] > 80
    assert not test('pdnet_quick', model, root, tmp_path, split='train')['held_out']


def test_whole_scenes_parts_and_clicks_are_fitted_together(tmp_path):
    a, b, c = site(), site(9.0), site(7.0)
    write_classes(tmp_path, [*CLASSES, 'car'])
    write_scene(tmp_path, 'a', **a | dict(labels=np.where(a['labels'] == 0, 0, IGNORE)))
    write_scene(tmp_path, 'b', **b | dict(labels=np.where(b['labels'] == 1, 1, IGNORE)))
    write_scene(tmp_path, 'c', xyz=c['xyz'], colour=c['colour'])
    Session(tmp_path).click('c', c['xyz'][c['labels'] == 2][::400], 'lawn')
    done = fit(tmp_path, tmp_path / 'model.pth')
    assert (done.labelled, done.unlearnt) == (['a', 'b'], ['car'])
    assert [each.what for each in done.held_back] == ['held-back blocks of the labelled clouds']
    new = site(4.0)
    assert (
        Predictor(done.checkpoint)(new['xyz'], new['colour']).labels == new['labels']
    ).mean() > 0.9


@pytest.mark.parametrize('split', ['blocks', 'scenes', 'clicks'])
def test_held_back_labels_are_not_seen(split, tmp_path):
    """Labels that follow from nothing can be learnt by heart, and score no more than chance."""
    write_classes(tmp_path, CLASSES)
    rng, scene = np.random.default_rng(0), site()
    squares = (scene['xyz'][:, :2] // 1.5).astype(int)
    labels = rng.integers(3, size=(20, 20))[tuple(squares.T)]
    write_scene(tmp_path, 'a', **scene | dict(labels=None if split == 'clicks' else labels))
    if split == 'clicks':
        Session(tmp_path).click('a', scene['xyz'][::150], rng.choice(CLASSES, len(labels[::150])))
    if split == 'scenes':
        write_scene(tmp_path, 'b', **site(9.0) | dict(labels=2 - site(9.0)['labels']))
        write_scene(tmp_path, 'c', **site(7.0))
        write_split(tmp_path, 'train', ['b', 'c'])
        write_split(tmp_path, 'val', ['b'])
    (found,) = fit(tmp_path, tmp_path / 'model.pth').held_back
    assert split[:-1] in found.what
    assert found.scores.overall < 50


def test_neither_a_box_nor_a_prediction_nor_a_lone_click_flatters_the_score(tmp_path):
    xyz = write_sites(root := tmp_path / 'root')['a']['xyz']
    write_split(root, 'val', ['b'])
    session = Session(root)
    session.click('b', (1, 1, 0), 'ground')
    for name, corner in zip(CLASSES, ((1, 1, 0), (1, 20, 0), (16, 20, 0)), strict=True):
        session.click('a', xyz[np.linalg.norm(xyz - corner, axis=1).argsort()[:20]], name)
    session.export(tmp_path / 'out', ['a'], pictures=False)
    shutil.copy(tmp_path / 'out/a/points.ply', root / 'scenes/a')
    done = fit(root, tmp_path / 'model.pth')
    assert (done.unused, [each.scores.overall for each in done.held_back]) == (['b'], [0])


def test_what_cannot_be_done_is_said(root, model, trained, tmp_path):
    write_sites(empty := tmp_path / 'empty')
    other = shutil.copy(trained / 'iter_6.pth', tmp_path)
    for call, message in [
        (lambda: fit(empty, tmp_path / 'm.pth'), 'no training scene with labels or clicks'),
        (lambda: fit(root, other), 'no quick model; move it'),
        (lambda: fit(root, root / 'classes.txt'), 'no quick model; move it'),
        (lambda: test('pdnet_quick', other, root, tmp_path), 'no quick model; test it'),
        (lambda: test('pdnet_plus_custom', model, root, tmp_path), 'pdnet test pdnet_quick'),
        (lambda: train('pdnet_quick', root, tmp_path), 'does not train'),
        (lambda: Predictor(model, tta=3), 'leave out --tta'),
        (lambda: Predictor(model)(site()['xyz']), 'have no colour'),
    ]:
        with pytest.raises(InputError, match=message):
            call()


@pytest.mark.parametrize('taught', [False, True])
def test_clicks_train_pdnet_plus_with_or_without_the_quick_model(taught, root, model, tmp_path):
    if not taught:  # it then needs more of them
        points, names = some_clicks(site(), 60)
        Session(root).click('a', site()['xyz'][points], names)
    cfg = small_config('pdnet_plus_custom', root, tmp_path / 'run')
    cfg.model.data_preprocessor.voxel_size = 'auto'
    cfg.train_dataloader.dataset.pipeline[0].crop = 1500
    cfg.train_dataloader.dataset.labelled_ratio = 1
    cfg.train_cfg.update(max_iters=40, mixed_epochs=0)
    cfg.dump(tmp_path / 'small.py')
    checkpoint = train(tmp_path / 'small.py', teacher=model if taught else None)
    b = site(9.0)
    right = (Predictor(checkpoint)(b['xyz'], b['colour']).labels == b['labels']).mean()
    assert right > 0.85
    log = next((tmp_path / 'run').glob('*/*.log')).read_text()
    assert ('loss_3d_pseudo' in log) == taught
    assert ('held back to validate' in log) != taught  # the teacher knows all of those labels


def test_the_indoor_model_is_small_and_holds_no_place(rooms, tmp_path):
    assert (SHIPPED / 'indoor.pth').stat().st_size < 5e6
    assert not read_checkpoint(SHIPPED / 'indoor.pth')['state_dict']['anchor_xyz'].any()
    predictor = Predictor('indoor')
    assert {'floor', 'wall', 'chair'} < set(predictor.classes)
    report = label_scenes(predictor, rooms / 'scenes/synthetic_000', tmp_path, pictures=False)
    assert (report.labelled, report.failed) == (['synthetic_000'], {})


@pytest.mark.gpu
def test_a_gpu_gives_the_labels_of_a_cpu(root, model, monkeypatch, tmp_path):
    assert torch.cuda.is_available()
    expected = Predictor(model, 'cpu')(root / 'scenes/b').labels
    monkeypatch.setenv('PDNET_CACHE', str(tmp_path))
    session = Session(root, 'cuda')
    assert (session.labels('b') == expected).mean() > 0.99
    assert len(session.suggest(3)) == 3
    on_gpu = Predictor(fit(root, tmp_path / 'gpu.pth', device='cuda').checkpoint, 'cuda')
    assert (on_gpu(root / 'scenes/a').labels == session.labels('a')).mean() > 0.99
