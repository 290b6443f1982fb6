"""What gets installed. Building and installing the wheel itself takes too long for a test."""

import os
import shutil
import subprocess
import sys
from importlib.machinery import EXTENSION_SUFFIXES, ExtensionFileLoader
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType

import pytest

ROOT = Path(__file__).parents[1]


def test_a_build_holds_every_module_config_and_data_file(tmp_path):
    source, built = tmp_path / 'source', tmp_path / 'built'
    for folder in ('configs', 'projects', 'requirements'):
        shutil.copytree(
            ROOT / folder,
            source / folder,
            ignore=shutil.ignore_patterns('__pycache__', '*.egg-info'),
        )
    for name in ('setup.py', 'pyproject.toml', 'README.md'):
        shutil.copy(ROOT / name, source)
    expected = {Path('mmcv/_ext.py')}
    for folder, package in (('projects/pdnet', 'pdnet'), ('configs', 'pdnet/configs')):
        expected |= {package / path for path in files_in(source / folder)}
    command = [sys.executable, 'setup.py', '--quiet', 'build_py', '--build-lib', os.fspath(built)]
    subprocess.run(command, cwd=source, check=True, capture_output=True)
    assert files_in(built) == expected


def files_in(folder):
    return {path.relative_to(folder) for path in folder.rglob('*') if path.is_file()}


def import_overlay(monkeypatch):
    spec = spec_from_file_location('mmcv._ext', ROOT / 'projects/mmcv_overlay/_ext.py')
    monkeypatch.setitem(sys.modules, spec.name, module_from_spec(spec))
    spec.loader.exec_module(sys.modules[spec.name])
    return sys.modules[spec.name]


def test_the_ops_of_a_hidden_mmcv_are_found(tmp_path, monkeypatch):
    compiled = tmp_path / 'mmcv' / f'_ext{EXTENSION_SUFFIXES[0]}'
    compiled.parent.mkdir()
    compiled.touch()
    monkeypatch.setattr(sys, 'path', [str(tmp_path / 'lite'), str(tmp_path)])
    monkeypatch.setattr(ExtensionFileLoader, 'create_module', lambda _, spec: ModuleType(spec.name))
    monkeypatch.setattr(ExtensionFileLoader, 'exec_module', lambda _, module: None)
    assert import_overlay(monkeypatch).__file__ == str(compiled)


def test_without_compiled_ops_only_calling_one_fails(monkeypatch):
    monkeypatch.setattr(sys, 'path', [])
    nms = import_overlay(monkeypatch).nms
    assert find_spec('mmcv._ext') is not None  # mmengine asks whenever it builds a runner
    with pytest.raises(RuntimeError, match='nms needs compiled mmcv'):
        nms()
