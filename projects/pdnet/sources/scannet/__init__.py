"""ScanNet v2, from the raw download, exported frames or mmdetection3d's files."""

from pdnet.sources.scannet.importer import prepare
from pdnet.sources.scannet.labels import CLASSES, NYU40_IDS

__all__ = ['CLASSES', 'NYU40_IDS', 'prepare']
