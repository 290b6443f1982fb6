"""ScanNet's three label spaces: raw ids, NYU40 ids, and the benchmark's 20 classes."""

from functools import cache

import numpy as np

from pdnet.scenes import IGNORE
from pdnet.sources.importing import DATA

CLASSES = (
    'wall', 'floor', 'cabinet', 'bed', 'chair', 'sofa', 'table', 'door', 'window', 'bookshelf',
    'picture', 'counter', 'desk', 'curtain', 'refrigerator', 'shower curtain', 'toilet', 'sink',
    'bathtub', 'otherfurniture',
)  # fmt: skip
NYU40_IDS = np.array([*range(1, 13), 14, 16, 24, 28, 33, 34, 36, 39], np.uint8)  # of each class
LARGEST_NYU40_ID = 40


def from_nyu40(ids: np.ndarray) -> np.ndarray:
    """The uint8 class of each NYU40 id; IGNORE outside the 20."""
    table = np.full(LARGEST_NYU40_ID + 1, IGNORE, np.uint8)
    table[NYU40_IDS] = range(len(CLASSES))
    return table.take(ids, mode='clip')  # neither the first id nor the last is a class


def from_raw(ids: np.ndarray) -> np.ndarray:
    """The uint8 class of each raw id; IGNORE outside the 20."""
    return _raw_table().take(ids, mode='clip')


@cache
def _raw_table() -> np.ndarray:
    raw, nyu40 = np.loadtxt(DATA / 'scannet_to_nyu40.txt', np.int64, unpack=True)
    table = np.full(raw.max() + 2, IGNORE, np.uint8)
    table[raw] = from_nyu40(nyu40)
    return table
