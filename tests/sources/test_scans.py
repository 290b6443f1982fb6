"""`prepare scans` on clouds: what a folder is taken for, classes.txt, and running it again."""

import filecmp
import json
import os
import shutil

import numpy as np
import pytest

from pdnet.cli import main
from pdnet.errors import InputError
from pdnet.scenes import SceneFolder
from pdnet.sources.scans import prepare_scans
from tests.las_files import save_las
from tests.sources.capture_files import hall, save_cloud, save_colmap

XYZ, AXIS = hall()
XYZ, AXIS = XYZ[XYZ[:, 2] < 2.7], AXIS[XYZ[:, 2] < 2.7]
FLOOR, WALL, PIPE = AXIS == 2, AXIS == 0, AXIS == 1


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def src(tmp_path):
    return tmp_path / 'hall'


def save(folder, **parts):
    for name, rows in parts.items():
        save_cloud(folder / f'{name}.ply', XYZ[rows])
    return folder


def counts(scene):
    """Points by class name, with None for the unlabelled."""
    folder = SceneFolder('root')
    labels, sizes = np.unique(folder.scene(scene).read_cloud().labels, return_counts=True)
    return {dict(enumerate(folder.classes)).get(k): n for k, n in zip(labels, sizes, strict=True)}


def coded(path, *codes):
    return save_las(path, XYZ[:600], classification=np.resize(codes, 600))


def test_the_command_goes_on_after_a_failure_and_says_what_is_next(src, capsys):
    save(src, tile_1=XYZ[:, 0] < 0, tile_2=XYZ[:, 0] >= 0)
    (src / 'tile_3.ply').write_bytes((src / 'tile_2.ply').read_bytes()[:999])
    (src / 'control.csv').write_text('x,y,z\n1,2,3\n4,5,6\n')
    (src / 'notes.txt').write_text('Scanned on Monday\n')
    assert main(['prepare', 'scans', 'hall', 'nowhere', 'my root', '--workers=2']) == 1
    out, err = capsys.readouterr()
    assert out.endswith(
        "2 scenes written, 0 already there, 2 failed\nnext: pdnet check 'my root'\n"
    )
    assert 'tile_3.ply: truncated' in err
    assert 'nowhere: no such file' in err
    assert SceneFolder('my root').ids == ['tile_1', 'tile_2']


def test_one_name_twice(tmp_path):
    paths = [save_cloud(tmp_path / name, XYZ[n:]) for n, name in enumerate(['a/s.ply', 'b/S.ply'])]
    assert prepare_scans(paths[0], 'root').written == ['s']
    report = prepare_scans([*paths, coded(tmp_path / 'a/s.las', 0), paths[1]], 'root')
    assert (report.kept, report.written) == (['s'], ['b_S', 's_las'])


def test_a_source_that_is_touched_or_copied_is_skipped_and_a_changed_one_replaced(src):
    path = save_cloud(src / 'a.ply', XYZ)
    prepare_scans(src, 'root')
    os.utime(path, (0, 0))
    shutil.copytree(src, 'copy')
    assert [prepare_scans(each, 'root').kept for each in (src, 'copy')] == [['a'], ['a']]
    save_cloud(path, XYZ + 1)
    assert prepare_scans(src, 'root').written == ['a']
    assert filecmp.cmp('copy/a.ply', 'root/replaced/a_1/points.ply', shallow=False)


@pytest.mark.parametrize('edited', ['points.ply', 'trees.csv', 'meta.json'])
def test_work_on_a_scene_is_never_lost(src, tmp_path, edited):
    prepare_scans(save_cloud(src / 'a.ply', XYZ), 'root')
    path = tmp_path / 'root/scenes/a' / edited
    meta = json.loads((path.parent / 'meta.json').read_text())
    path.write_text(content := json.dumps(meta | dict(up='z')))
    assert prepare_scans(src, 'root').kept == ['a']
    save_cloud(src / 'a.ply', XYZ + 1)
    (cause,) = prepare_scans(src, 'root').failed.values()
    assert 'was edited' in cause
    assert path.read_text() == content


def test_flags_settle_a_doubtful_cloud_and_are_remembered(src):
    save_cloud(src / 'a.ply', XYZ * 1000)
    assert '--unit=mm' in prepare_scans(src, 'root').failed['a']
    save_las(src / 'b.las', XYZ, crs='EPSG:25832')
    assert prepare_scans(src, 'root', unit='mm').written == ['a', 'b']
    assert prepare_scans(src, 'root').kept == ['a', 'b']
    for scene in 'ab':
        assert np.ptp(SceneFolder('root').scene(scene).read_cloud().xyz[:, 0]) == pytest.approx(
            6, 0.01
        )


def test_a_forgotten_root_writes_into_no_source(src, tmp_path):
    other = save(tmp_path / 'yard', a=FLOOR)
    for last in (other, other / 'a.ply'):
        with pytest.raises(InputError, match='last argument'):
            prepare_scans(save(src, a=FLOOR), last)
    assert os.listdir(other) == ['a.ply']


def test_a_root_inside_the_source_is_not_imported(src):
    save_colmap(src)
    assert prepare_scans(src, src / 'root').written == ['hall']
    save_cloud(src / 'work_dirs/labels/hall/points.ply', XYZ)
    assert prepare_scans(src, src / 'root').kept == ['hall']


def test_new_scenes_join_an_existing_training_split(src, tmp_path):
    prepare_scans(save(src, s1=FLOOR, s2=FLOOR), 'root')
    (tmp_path / 'root/splits').mkdir()
    (tmp_path / 'root/splits/train.txt').write_text('s1\n')
    prepare_scans(save(src, s3=FLOOR), 'root')
    assert SceneFolder('root').split('train') == ['s1', 's3']


@pytest.mark.parametrize('extra', ['hall.remaining', 'unlabelled', 'hall', 'site 2024'])
def test_one_file_a_class(src, extra):
    """Beside them lies the remainder, or the whole cloud."""
    whole, near = extra in ('hall', 'site 2024'), XYZ[:, 1] < 0
    parts = {'Floor': FLOOR, 'pipe': PIPE & near, 'hall_pipe_2 - Cloud.extract': PIPE & ~near}
    save(src, **parts, **{extra: slice(None) if whole else WALL})
    assert prepare_scans(src, 'root').written == ['hall']
    assert counts('hall') == {'floor': FLOOR.sum(), 'pipe': PIPE.sum(), None: WALL.sum()}
    assert SceneFolder('root').classes == ('floor', 'pipe')
    if whole:
        assert (SceneFolder('root').scene('hall').read_cloud().labels[FLOOR] == 0).all()


def test_class_files_keep_their_coordinate_system(src):
    src.mkdir()
    for name, rows in dict(floor=FLOOR, wall=~FLOOR).items():
        save_las(src / f'{name}.las', XYZ[rows] * 3937 / 1200 + (1e6, 2e5, 0), crs='EPSG:2263')
    prepare_scans(src, 'root')
    assert np.ptp(SceneFolder('root').scene('hall').read_cloud().xyz[:, 0]) == pytest.approx(
        6, 0.01
    )


def test_class_files_in_a_capture(src):
    save(save_colmap(src, cloud=None) / 'labels', floor=FLOOR, wall=~FLOOR)
    prepare_scans(src, 'root')
    assert counts('hall') == {'floor': FLOOR.sum(), 'wall': (~FLOOR).sum()}
    assert len(SceneFolder('root').scene('hall').frames) == 6


def test_annotations_as_s3dis_keeps_them(tmp_path):
    room = tmp_path / 'Area_1/office_1'
    (room / 'Annotations').mkdir(parents=True)
    rows = np.column_stack([XYZ, np.resize([10, 200, 30, 90], XYZ.shape)])
    parts = {'office_1': slice(None), 'Annotations/floor_1': FLOOR, 'Annotations/wall_12': ~FLOOR}
    for name, part in parts.items():
        np.savetxt(room / f'{name}.txt', rows[part], '%.3f %.3f %.3f %d %d %d')
    assert prepare_scans(room.parent, 'root').written == ['office_1']
    assert counts('office_1') == {'floor': FLOOR.sum(), 'wall': (~FLOOR).sum()}


def test_tiles_and_stations_are_not_classes(tmp_path):
    west = XYZ[:, 0] < 0
    save(tmp_path / 'a', west=west, east=~west)
    save(tmp_path / 'b', station_1=FLOOR, station_2=~WALL, merged=slice(None))
    assert len(prepare_scans([tmp_path / 'a', tmp_path / 'b'], 'root').written) == 5


def test_two_scans_of_one_thing_are_not_classes(src):
    save(src, old_bridge=slice(0, None, 2), new_bridge=slice(1, None, 2))
    assert '--no-class-files' in prepare_scans(src, 'root').failed[str(src)]


def test_an_ambiguous_folder_asks(src):
    save(src, boden=FLOOR, wand=~FLOOR)
    (cause,) = prepare_scans(src, 'root').failed.values()
    assert '--class-files' in cause
    assert not os.path.exists('root')
    assert prepare_scans(src, 'other', class_files=False).written == ['boden', 'wand']
    prepare_scans(src, 'root', class_files=True)
    assert counts('hall') == {'boden': FLOOR.sum(), 'wand': (~FLOOR).sum()}
    assert prepare_scans(src, 'root').kept == ['hall']


@pytest.mark.parametrize(
    ('codes', 'classes'),
    [
        ((1, 2, 6), {'other': 200, 'ground': 200, 'building': 200}),
        ((0, 1, 2), {None: 400, 'ground': 200}),
        ((1, 6, 70), {None: 200, 'building': 200, 'class 70': 200}),
        ((1,), {None: 600}),
        ((0, 1), {None: 600}),
    ],
)
def test_las_codes_are_named(tmp_path, codes, classes):
    assert not prepare_scans(coded(tmp_path / 'a.las', *codes), 'root').failed
    assert counts('a') == classes


def test_classes_grow_and_keep_their_users_edits(src, tmp_path):
    path = tmp_path / 'root/classes.txt'
    prepare_scans(coded(tmp_path / 'blank.las', 0), 'root')
    prepare_scans(coded(tmp_path / 'a.las', 2, 5, 6), 'root')
    path.write_text(path.read_text().replace('ground', 'Boden').replace('building = 6\n', ''))
    prepare_scans([coded(tmp_path / 'b.las', 2, 6, 9), save(src, water=FLOOR, wall=WALL)], 'root')
    assert SceneFolder('root').classes == ('Boden', 'high vegetation', 'water', 'wall')
    assert counts('b') == {'Boden': 200, 'water': 200, None: 200}
    assert counts('hall') == {'water': FLOOR.sum(), 'wall': WALL.sum()}


def test_a_users_own_classes_are_left_alone(tmp_path):
    (tmp_path / 'root').mkdir()
    (tmp_path / 'root/classes.txt').write_text('soil = 2\n')
    (note,) = prepare_scans(coded(tmp_path / 'a.las', 2, 6), 'root').notes
    assert 'no class for 6' in note
    assert (tmp_path / 'root/classes.txt').read_text() == 'soil = 2\n'


def test_las_codes_never_pass_for_those_of_class_files(src, tmp_path):
    prepare_scans(save(src, ground=FLOOR, pipe=PIPE, wall=WALL), 'root')
    before = counts('hall')
    later = [coded(tmp_path / 'a.las', 2, 64), coded(tmp_path / 'b.las', 1, 2, 6)]
    assert 'stands for pipe' in prepare_scans(later, 'root').failed['a']
    assert counts('hall') == before
    assert counts('b') == {'other': 200, 'ground': 200, 'building': 200}


def test_class_files_take_the_labels_of_a_plain_list(src, tmp_path):
    (tmp_path / 'root').mkdir()
    (tmp_path / 'root/classes.txt').write_text('Wall\ndoor\n')
    prepare_scans(save(src, floor=FLOOR, wall=WALL), 'root')
    assert (tmp_path / 'root/classes.txt').read_text() == 'Wall\ndoor\nfloor\n'
    assert counts('hall') == {'floor': FLOOR.sum(), 'Wall': WALL.sum()}


def test_a_label_field_is_numbered_from_0(src):
    prepare_scans(save_cloud(src / 'a.ply', XYZ, labels=(AXIS - 1).astype(np.int8)), 'root')
    assert counts('a') == {None: WALL.sum(), 'class 0': PIPE.sum(), 'class 1': FLOOR.sum()}
