import csv

import numpy as np
import pytest

from pdnet.apis import check
from pdnet.errors import InputError
from pdnet.scenes import IGNORE, SceneFolder, write_classes, write_scene
from pdnet.scenes.clicks import Click, ClickFile, read_clicks, write_clicks
from pdnet.scenes.locating import Locator
from tests.clouds import sheet

CLICKS = [Click((0.5, 1.25, 0.0), 'floor'), Click((2.0, 1.0, 0.0), 'Tür, alt')]
XYZ = sheet((0, 0, 0), (3, 3, 0), 0.05)


def scene_with(root, text, xyz=XYZ, **more):
    write_classes(root, ['floor', 'Tür, alt'])
    (write_scene(root, 'hall', xyz=xyz, **more) / 'clicks.csv').write_bytes(text.encode())
    return SceneFolder(root).scene('hall')


@pytest.mark.parametrize(
    'text',
    [
        'x,y,z,class\n0.5,1.25,0,floor\n2,1,0,"Tür, alt"',
        '\ufeffX;Y;Z;Class\r\n0,5;1,25;0;floor\r\n2;1;0;Tür, alt\r\n;;;\r\n',
        '\n//X\tY\tZ\tclass\n\n5E-1\t1.25\t0\t floor \n2\t1\t0\tTu\u0308r, alt\n',
        'class, note, z, y, x\nfloor, hm, 0, 1.25, 0.5\n"Tür, alt", , 0, 1, 2,\n',
        'x,y,z,class\r"0,5","1,25",0,floor\r2,1,0,"Tür, alt"\r',
    ],
)
def test_a_file_as_it_was_saved_is_read_and_extended_in_its_own_form(text, tmp_path):
    (path := tmp_path / 'clicks.csv').write_bytes(text.encode())
    file, new = read_clicks(path), Click((0.1, -2.5, 1e-7), 'floor')
    assert file.clicks == CLICKS
    write_clicks(path, file, [*file.clicks, new])
    again = read_clicks(path)
    assert again.clicks == [*CLICKS, new]
    assert (again.separator, again.decimal_mark) == (file.separator, file.decimal_mark)
    assert ('hm' in again.clicks[0].cells) == ('hm' in text)


@pytest.mark.parametrize('name', ['=1+1', '@a', '-', '1-2', "'=x", "'s", 'a "b"', 'TRUE'])
def test_names_stay_text_in_a_spreadsheet_and_come_back(name, tmp_path):
    write_clicks(path := tmp_path / 'clicks.csv', ClickFile([]), [Click((0, 0, 0), name)])
    cell = list(csv.reader(path.read_text().splitlines()))[1][3]
    assert cell[0] in "'a"
    assert read_clicks(path).clicks[0].name == name


@pytest.mark.parametrize(
    ('text', 'message'),
    [
        ('1,1,0,floor\n', 'first line must name'),
        ('x,y,z,class\n1,1,floor\n', 'line 2 has 3 cells'),
        ('x,y,z,class\n0,5,1,5,0,floor\n', 'line 2 has 6 cells'),
        ('x,y,z,class\n1,nan,0,floor\n', 'line 2: .* no coordinates'),
        ('x,y,z,class\n1,1,0,"floor\n', 'line 2'),
        ('x,y,z,class\n1,1,0,floor\n1,1,0,flor\n', "line 3: the class 'flor' is not in"),
        ('x,y,z,class\n1000,1000,0,floor\n', 'line 2: no point is near'),
        ('x,y,z,class\n1,1,1e300,floor\n', 'line 2: no point is near'),
    ],
)
def test_a_bad_line_is_named_and_stops_only_what_needs_labels(text, message, tmp_path):
    scene = scene_with(tmp_path, text)
    assert scene.has_labels
    assert len(scene.read_cloud(labels=False)) == len(XYZ)
    with pytest.raises(InputError, match=f'clicks.csv.*{message}'):
        scene.read_cloud()
    assert not check(tmp_path).ok


def test_clicks_are_labels_in_the_files_own_coordinates_and_the_last_holds(tmp_path):
    xyz = XYZ[:, [0, 2, 1]] * 1000 + (5e6, 0, 7e6)
    rows = [(100, 'floor'), (2000, 'floor'), (100, '"Tür, alt"')]
    text = 'x,y,z,class\n' + ''.join(f'{",".join(map(str, xyz[i] + 0.2))},{n}\n' for i, n in rows)
    scene = scene_with(tmp_path, text, xyz, meta=dict(unit='mm', up='y'))
    labels = scene.read_cloud().labels
    assert (np.flatnonzero(labels != IGNORE).tolist(), labels[100], labels[2000]) == (
        [100, 2000],
        1,
        0,
    )
    assert (scene.read_cloud(clicks=False).labels == IGNORE).all()


@pytest.mark.parametrize('count', [1, 30, 400])
def test_the_nearest_point_is_found(count, tmp_path):
    rng = np.random.default_rng(count)
    xyz = rng.random((5000, 3)) * (4, 2, 0.2)
    xyz[::50] = np.nan
    scene = scene_with(tmp_path, '', xyz)
    assert not scene.has_labels
    places = xyz[rng.integers(100, size=count) * 50 + 1] + rng.uniform(-0.02, 0.02, (count, 3))
    found = Locator(scene.read_cloud(), scene.sources.cloud.axes).nearest(places)
    assert (found == np.nanargmin(np.square(xyz - places[:, None]).sum(2), 1)).all()
