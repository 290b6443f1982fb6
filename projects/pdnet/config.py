"""Find and read configs."""

import argparse
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

from mmengine.config import Config, DictAction

from pdnet.errors import InputError


def shipped_configs() -> dict[str, Path]:
    """The configs that come with pdnet, by name."""
    paths = sorted(Path(str(files('pdnet.configs'))).rglob('*.py'))
    return {path.stem: path for path in paths if '_' not in (path.stem[0], path.parent.name[0])}


def load_config(name: str | Path, options: dict[str, Any] | None = None) -> Config:
    """Read a config file, or the shipped config of that name, and override its dotted keys."""
    path = Path(name)
    if not path.is_file():
        shipped = shipped_configs()
        key = str(name).removesuffix('.py')
        if key not in shipped:
            raise InputError(f'no config {name}. Give a file, or one of: {", ".join(shipped)}')
        path = shipped[key]
    cfg = Config.fromfile(path)
    cfg.merge_from_dict(options or {})
    return cfg


def parse_options(words: Sequence[str]) -> dict[str, Any]:
    """Read KEY=VALUE words as mmdetection3d's `--cfg-options` does."""
    if malformed := [word for word in words if '=' not in word]:
        raise InputError(f'--cfg-options takes KEY=VALUE, not {malformed[0]}')
    parsed = argparse.Namespace()
    DictAction([], 'options')(argparse.ArgumentParser(), parsed, words)
    return parsed.options
