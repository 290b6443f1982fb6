import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from pdnet.apis import Session, click_store, prepare_scans
from pdnet.errors import InputError
from pdnet.formats.ply import write_ply
from pdnet.formats.table import point_table
from pdnet.labelling import learner
from pdnet.scenes import IGNORE, Scene, write_classes, write_scene, write_split
from tests.quick import CLASSES, site, some_clicks, write_sites

pytestmark = pytest.mark.usefixtures('quick')


def clicked(root, scenes, name='a'):
    session, (points, names) = Session(root), some_clicks(scenes[name])
    session.click(name, scenes[name]['xyz'][points], names)
    return session


def right(session, scenes, name):
    return (session.labels(name) == scenes[name]['labels']).mean()


def test_a_few_clicks_label_their_scene_and_another(tmp_path, quick):
    scenes = write_sites(tmp_path)
    assert (Session(tmp_path).labels('a') == IGNORE).all()
    session = clicked(tmp_path, scenes)
    assert min(right(session, scenes, 'a'), right(session, scenes, 'b')) > 0.93
    quick.clear()
    assert (Session(tmp_path).labels('b') == session.labels('b')).all()
    assert not quick


@pytest.mark.parametrize('scale', [1, 1 / 0.3048, 0.1])
def test_shape_alone_will_do_in_any_unit(scale, tmp_path):
    scene = site()
    scene = dict(xyz=scale * scene['xyz'], labels=scene['labels'] % 2)
    write_sites(tmp_path, a=scene)
    session, points = Session(tmp_path), np.arange(0, len(scene['xyz']), 700)
    session.click('a', scene['xyz'][points], [CLASSES[k] for k in scene['labels'][points]])
    assert right(session, dict(a=scene), 'a') > 0.9


def test_clicked_points_keep_their_class_against_all_evidence(tmp_path):
    scenes = write_sites(tmp_path)
    session, points = clicked(tmp_path, scenes), np.arange(500, 506)
    session.click('a', scenes['a']['xyz'][points], 2 * CLASSES)
    result = session.predict('a')
    assert result.labels[points].tolist() == [0, 1, 2, 0, 1, 2]
    assert (result.confidence[points] == 1).all()


def test_twins_follow_their_own_clicks(tmp_path):
    scenes = write_sites(tmp_path, a=site(), b=site(6.1))
    session = clicked(tmp_path, scenes)
    lawn = scenes['b']['labels'] == 2
    session.click('b', scenes['b']['xyz'][lawn][::300], 'ground')
    session.click('a', scenes['a']['xyz'][scenes['a']['labels'] == 2][::500], 'lawn')
    assert right(session, scenes, 'a') > 0.9
    assert (session.labels('b')[lawn] == 0).mean() > 0.9


def test_undo_and_remove_restore_the_labels(tmp_path):
    scenes = write_sites(tmp_path)
    session = clicked(tmp_path, scenes)
    before, (xyz, names) = session.labels('a'), session.clicks('a')
    session.click('a', scenes['a']['xyz'][:300:50], 'house')
    assert (session.labels('a') != before).sum() > 100
    assert session.undo() == 'a'
    assert (session.labels('a') == before).all()
    session.remove('a', xyz[6:])
    assert session.clicks('a')[1] == names[:6]
    assert 2 not in session.labels('a')
    session.undo()
    assert (session.labels('a') == before).all()
    assert (session.undo(), session.undo(), len(session.clicks('a')[0])) == ('a', None, 0)
    assert (session.labels('a') == IGNORE).all()


def test_labels_in_a_cloud_teach_and_stay_unless_their_scene_is_for_testing(tmp_path):
    a, b = site(), site(9.0)
    given = np.where(a['xyz'][:, 1] < 10, a['labels'], IGNORE).astype(np.uint8)
    given[7] = 1
    write_classes(tmp_path, CLASSES)
    write_scene(tmp_path, 'a', **a | dict(labels=given))
    write_scene(tmp_path, 'b', **b | dict(labels=np.zeros_like(b['labels'])))
    write_split(tmp_path, 'test', ['b'])
    session = Session(tmp_path)
    assert min(right(session, dict(a=a, b=b), name) for name in 'ab') > 0.93
    assert (session.labels('a') == given)[given != IGNORE].all()
    assert all(given[each.point] == IGNORE for each in session.suggest(10))


def test_a_new_class_takes_points_from_the_label_that_it_was_clicked_on_and_no_other(tmp_path):
    scene = site()
    given = np.uint8([2, 6, 2])[scene['labels']]
    given[:40] = np.where(given[:40] == 2, 3, 6)
    given[-30:] = 64  # which no class has
    write_scene(tmp_path, 'a', **scene | dict(labels=given))
    (tmp_path / 'classes.txt').write_text('ground = 2, 3\nhouse = 6\n')
    session, lawn = Session(tmp_path), scene['labels'] == 2
    before = session.labels('a')
    session.add_class('lawn')
    assert (Session(tmp_path).labels('a') == before).all()
    session.click('a', scene['xyz'][lawn][::300], 'lawn')
    after = session.labels('a')
    assert (after[lawn] == 2).mean() > 0.85
    assert (after == before)[~lawn].mean() > 0.98
    assert (after[given == 6] == 1).all()

    session.export(tmp_path / 'out')
    shutil.copy(tmp_path / 'out/a/points.ply', tmp_path / 'scenes/a')
    back = Scene(tmp_path / 'scenes/a')
    assert (back.read_cloud(clicks=False).labels == after).all()
    assert back.sources.cloud.stored_codes() == {2, 3, 6, 65}
    same = (after == before) & (given != 64)
    assert (back.read_given().labels != IGNORE).sum() == same.sum() + len(session.clicks('a')[1])


def test_a_line_that_is_added_to_classes_txt_brings_its_labels(tmp_path):
    write_scene(tmp_path, 'a', **site())
    (tmp_path / 'classes.txt').write_text('ground = 0\nhouse = 1\n')
    session = Session(tmp_path)
    assert 2 not in session.labels('a')
    (tmp_path / 'classes.txt').write_text('ground = 0\nhouse = 1\nlawn = 2\n')
    assert (session.labels('a') == site()['labels']).all()


def test_undo_follows_a_rename_in_another_session(tmp_path):
    session = clicked(tmp_path, write_sites(tmp_path))
    session.remove('a', session.clicks('a')[0][3])
    Session(tmp_path).rename_class('house', 'hut')
    session.undo()
    assert session.clicks('a')[1].count('hut') == 3
    session.undo()
    assert session.clicks('a')[1] == []


def test_clicks_outlive_another_import(tmp_path):
    xyz, root = site()['xyz'], tmp_path / 'root'
    write_ply(tmp_path / 'a.ply', point_table(xyz))
    prepare_scans(tmp_path / 'a.ply', root)
    write_scene(root, 'b', xyz=xyz, meta=dict(source='mine'))
    (session := Session(root)).add_class('wall')
    for scene in 'ab':
        session.click(scene, xyz[[5, -5]], 'wall')
    write_ply(tmp_path / 'a.ply', point_table(xyz[:-100]))
    assert prepare_scans(tmp_path / 'a.ply', root).written == ['a']
    write_scene(root, 'b', xyz=xyz, meta=dict(source='mine'))
    assert [len(Session(root).clicks(scene)[1]) for scene in 'ab'] == [1, 2]
    assert (root / 'replaced/a_1/clicks.csv').read_text().count('wall') == 2


def test_very_many_clicks_are_fitted_as_labels(tmp_path, monkeypatch):
    monkeypatch.setattr(learner, 'MOST_CLICKS', 5)
    scenes = write_sites(tmp_path)
    session = clicked(tmp_path, scenes)
    assert right(session, scenes, 'b') > 0.9
    session.click('a', scenes['a']['xyz'][5], 'house')
    assert session.labels('a')[5] == 1


def test_suggestions_find_every_class_over_all_scenes(tmp_path):
    scenes, asked = write_sites(tmp_path), []
    session = Session(tmp_path)
    for _ in range(4):
        for found in session.suggest(3):
            scene = scenes[found.scene]
            np.testing.assert_allclose(found.xyz, scene['xyz'][found.point], atol=1e-4)
            session.click(found.scene, found.xyz, CLASSES[scene['labels'][found.point]])
            asked.append((found.scene, found.point))
    assert len(set(asked)) == 12
    assert {scene for scene, _ in asked} == {'a', 'b'}
    assert min(right(session, scenes, 'a'), right(session, scenes, 'b')) > 0.93


def test_a_bad_click_is_refused_whole(tmp_path):
    scenes = write_sites(tmp_path)
    session, xyz = Session(tmp_path), scenes['a']['xyz'][:2]
    for arguments, message in [
        (('c', xyz, 'house'), "no scene 'c'"),
        (('a', xyz, ['house']), '2 points need'),
        (('a', xyz, [0, 1]), '2 points need'),
        (('a', xyz, ['house', 'hose']), "'hose' is not in classes.txt"),
        (('a', [xyz[0], (0, 0, 90)], 'house'), 'no point is near'),
        (('a', xyz[:, :2], 'house'), 'shape'),
        (('a', xyz * np.nan, 'house'), 'finite'),
    ]:
        with pytest.raises(InputError, match=message):
            session.click(*arguments)
    assert not list(tmp_path.rglob('clicks.csv'))


def test_sessions_side_by_side_lose_nothing(tmp_path):
    xyz = write_sites(tmp_path)['a']['xyz']
    sessions = [Session(tmp_path) for _ in range(3)]
    with ThreadPoolExecutor(6) as threads:
        list(threads.map(lambda n: sessions[n % 3].click('a', xyz[n], CLASSES[n % 3]), range(45)))
    assert sessions[0].labels('a')[:45].tolist() == 15 * [0, 1, 2]
    while sessions[1].undo():
        pass
    assert sorted(sessions[0].clicks('a')[1]) == 15 * ['ground'] + 15 * ['lawn']


def test_a_click_survives_a_kill_and_needs_no_openmmlab(tmp_path):
    write_sites(tmp_path)
    program = (
        'import os, sys; from pdnet.apis import Session; import pdnet.page.page\n'
        "Session(sys.argv[1]).click('a', (1, 1, 0), 'lawn')\n"
        "os._exit(7 + ('mmengine' in sys.modules))"
    )
    assert subprocess.run([sys.executable, '-c', program, tmp_path]).returncode == 7
    assert Session(tmp_path).clicks('a')[1] == ['lawn']


@pytest.fixture
def unnamed(tmp_path):
    """A root from a cloud without labels, and so without classes."""
    scene = site()
    write_ply(tmp_path / 'a.ply', point_table(scene['xyz'], scene['colour']))
    prepare_scans(tmp_path / 'a.ply', tmp_path / 'root')
    return tmp_path / 'root'


def test_classes_are_added_and_renamed_with_their_clicks(unnamed):
    session = Session(unnamed)
    assert session.classes == ()
    assert (session.labels('a') == IGNORE).all()
    for name in CLASSES:
        session.add_class(name)
    before = clicked(unnamed, dict(a=site())).labels('a')
    assert (session.labels('a') == before).all()
    session.click('a', site()['xyz'][0], 'house')
    session.rename_class('house', odd := r'<b>Häuser</b> \1, "alt"')
    session.undo()
    session.add_class('house')
    assert Session(unnamed).classes == ('ground', odd, 'lawn', 'house')
    assert session.clicks('a')[1].count(odd) == 3
    assert (session.labels('a') == before).all()
    assert Scene(unnamed / 'scenes/a').sources.classes.codes == ((2,), (64,), (65,), (66,))


@pytest.mark.parametrize('name', ['', ' ', 'a\nb', '# a', 'a = 4', 'Ground', 'a\0'])
@pytest.mark.parametrize('text', ['ground\nlawn\n', 'ground = 2\nlawn = 3, 4  # mown\n'])
def test_a_name_that_the_file_cannot_hold_changes_nothing(name, text, tmp_path):
    write_sites(tmp_path)
    (tmp_path / 'classes.txt').write_text(text)
    session = Session(tmp_path)
    for change in (session.add_class, lambda name: session.rename_class('lawn', name)):
        with pytest.raises(InputError):
            change(name)
    assert (tmp_path / 'classes.txt').read_text() == text
    session.rename_class('lawn', 'grass')
    assert (tmp_path / 'classes.txt').read_text() == text.replace('lawn', 'grass')


def test_a_rename_that_was_cut_short_is_finished(tmp_path, monkeypatch):
    session = clicked(tmp_path, write_sites(tmp_path))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):  # noqa: PT012
        patch.setattr(click_store, 'write_lines', lambda *_: 1 / 0)
        session.rename_class('lawn', 'grass')
    session = Session(tmp_path)
    assert (session.classes[2], session.clicks('a')[1][-1]) == ('grass', 'grass')


def test_export_writes_a_prediction_that_can_go_back_and_be_corrected(tmp_path):
    scenes = write_sites(root := tmp_path / 'root')
    with pytest.raises(InputError, match='nothing to export'):
        Session(root).export(tmp_path / 'out')
    session = clicked(root, scenes)
    assert session.export(tmp_path / 'out').labelled == ['a', 'b']
    assert (Scene(tmp_path / 'out/b').read_cloud().labels == session.labels('b')).all()
    assert {'areas.csv', 'cloud.png'} < {path.name for path in (tmp_path / 'out/a').iterdir()}

    shutil.copy(tmp_path / 'out/b/points.ply', root / 'scenes/b')
    session, lawn = Session(root), scenes['b']['labels'] == 2
    session.click('b', scenes['b']['xyz'][lawn][::200], 'house')
    assert (session.labels('b')[lawn] == 1).mean() > 0.5
