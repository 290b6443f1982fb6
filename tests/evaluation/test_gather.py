import json
import shutil

import pytest
from markdown_it import MarkdownIt

from pdnet.cli import main
from pdnet.config import load_config
from pdnet.evaluation.gather import RATIO
from tests.support import build_runner, tiny_config


def work_dir(folder, config, score, options=None, name=None):
    folder.mkdir()
    cfg = load_config(config, options)
    (folder / f'{name or config}.py').write_text(
        ''.join(f'{key} = {value!r}\n' for key, value in cfg.to_dict().items())
    )
    (folder / 'metrics.json').write_text(json.dumps({'split': 'val', '3d/mIoU': score}))
    return folder


def gather(capsys, *folders):
    """The table's rows after its header, as a Markdown renderer reads them."""
    capsys.readouterr()
    assert main(['gather', *map(str, folders)]) == 0
    rows = []
    for token in MarkdownIt().enable('table').parse(capsys.readouterr().out):
        if token.type == 'tr_open':
            rows.append([])
        elif token.type == 'inline':
            assert {c.type for c in token.children} <= {
                'text',
                'code_inline',
                'em_open',
                'em_close',
            }
            rows[-1].append(''.join(child.content for child in token.children))
    return rows[1:]


def test_seeds_share_a_row_above_the_papers(tmp_path, capsys):
    folders = [
        work_dir(tmp_path / str(seed), 'table3_model_c', score, {'randomness.seed': seed})
        for seed, score in enumerate([60, 62, 64])
    ]
    ours, paper = gather(capsys, *folders, folders[0])
    assert ours[:6] == ['table3_model_c', 'data/scannet val', '-', '0, 1, 2', '62.00 ± 2.00', '-']
    assert paper[:2] == ['the paper, Table III: Model C', 'ScanNet val']
    assert paper[4:] == ['62.26', '72.11', '85.56', '58.30', '69.83', '82.56']


@pytest.mark.parametrize(
    ('config', 'options', 'quoted'),
    [
        ('pdnet_scannet_20p', {'model.neck.heads': 3}, ['62.08']),
        ('pdnet_scannet_10p', {'model.loss_consistency.loss_weight': 0.2}, ['57.90']),
        ('pdnet_scannet_10p_2cm', {}, ['59.05']),
        ('table3_baseline', {RATIO: 0.1}, ['52.27']),
        ('pdnet_scannet_20p', {'model.neck.heads': 8}, []),
    ],
)
def test_overrides_are_shown_and_choose_the_papers_row(config, options, quoted, tmp_path, capsys):
    ours, *paper = gather(capsys, work_dir(tmp_path / 'run', config, 50, options))
    assert ours[0].split() == [config, *(f'{key}={value}' for key, value in options.items())]
    assert [row[4] for row in paper] == quoted


def test_users_text_stays_text_and_other_settings_get_another_row(tmp_path, capsys):
    name, root = '`a|b` <b>*c*', 'x\\|[y](z)\n``&amp;'
    folders = [
        work_dir(tmp_path / str(n), 'table4_bp', n, {'data_root': root, RATIO: n}, name)
        for n in (0.5, 1)
    ]
    rows = gather(capsys, *folders)
    assert [row[0] for row in rows] == [f'{name} {RATIO}={n}' for n in (0.5, 1)]
    assert rows[0][1] == root.replace('\n', ' ') + ' val'


def test_a_real_work_dir_keeps_its_training_settings_after_a_test(trained, rooms, tmp_path, capsys):
    retested = shutil.copytree(trained, tmp_path / 'run')
    options = {'load_from': str(retested / 'iter_6.pth'), 'default_hooks.teacher.momentum': 0.5}
    scores = build_runner(tiny_config(rooms, retested, options)).test()
    [row] = gather(capsys, trained, retested)
    assert row[:5] == ['tiny', f'{rooms} val', '6', '0, 0', f'{scores["3d/mIoU"]:.2f} ± 0.00']


@pytest.mark.parametrize(
    ('name', 'text', 'message'),
    [
        ('metrics.json', '{"split"', 'damaged'),
        ('other.py', '', 'holds 2 configs'),
        ('table4_bp.py', 'x = print("ran")', 'damaged'),
        ('metrics.json', None, 'no metrics.json'),
    ],
)
def test_a_bad_work_dir_is_named(name, text, message, tmp_path, capsys):
    folder = work_dir(tmp_path / 'run', 'table4_bp', 50)
    (folder / name).unlink() if text is None else (folder / name).write_text(text)
    assert main(['gather', str(folder)]) == 1
    output = capsys.readouterr()
    assert not output.out
    assert str(folder) in output.err
    assert message in output.err
