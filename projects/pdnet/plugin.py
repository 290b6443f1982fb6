"""Importing this module registers every part of pdnet with mmdetection3d."""

from importlib import import_module
from pkgutil import walk_packages

import pdnet.compat.openmmlab
import pdnet.labelling.model  # noqa: F401

for _name in ('datasets', 'models', 'engine', 'evaluation', 'visualization'):
    _package = import_module(f'pdnet.{_name}')
    for _module in walk_packages(_package.__path__, f'{_package.__name__}.'):
        import_module(_module.name)
