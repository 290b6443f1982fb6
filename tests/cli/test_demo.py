import json
import shutil
import subprocess
import sys

import numpy as np
from PIL import Image

from pdnet.cli import main
from pdnet.palette import make_palette


def test_the_demo_learns_and_draws(demo):
    metrics = json.loads((demo / 'metrics.json').read_text())
    assert (metrics['split'], metrics['scenes']) == ('val', 4)
    assert min(metrics['3d/OA'], metrics['2d/OA']) > 75  # all wall would give under 60
    picture = np.asarray(Image.open(demo / 'demo.png').convert('RGB'))
    truth = picture[:, picture.shape[1] // 3 : 2 * picture.shape[1] // 3]
    for colour in make_palette(2):
        assert (truth == colour).all(axis=2).mean() > 0.02
    assert {path.name for path in (demo / 'pictures').iterdir()} == {
        'scenes',
        'confusion_3d.png',
        'confusion_2d.png',
    }
    assert len(list((demo / 'pictures/scenes').iterdir())) == 4


def test_the_demo_runs_again_in_its_work_dir(demo, tmp_path, capsys):
    again = shutil.copytree(demo, tmp_path / 'a démo')
    assert main(['demo', '--work-dir', str(again), '--cfg-options', 'train_cfg.max_iters=2']) == 0
    assert (again / 'metrics.json').read_text() != (demo / 'metrics.json').read_text()
    assert 'iter_2.pth' in capsys.readouterr().out.partition('Try next:')[2]


def test_help_loads_no_heavy_library():
    script = (
        'import contextlib, sys, pdnet.cli\n'
        'with contextlib.suppress(SystemExit): pdnet.cli.main(["--help"])\n'
        'sys.exit(sorted({"torch", "numpy", "mmengine"} & set(sys.modules)) or 0)'
    )
    done = subprocess.run([sys.executable, '-c', script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert all(name in done.stdout for name in ('demo', 'prepare', 'check', 'predict', 'view'))
