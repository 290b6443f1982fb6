"""Class colours."""

import colorsys

import numpy as np
from matplotlib import colormaps


def make_palette(count: int) -> np.ndarray:
    """(count, 3) uint8 distinct colours. A class's colour depends on its index only."""
    paired = colormaps['tab20'](np.arange(20))[:, :3]
    golden = (5**0.5 - 1) / 2
    extra = [colorsys.hsv_to_rgb(index * golden % 1, 0.9, 0.55) for index in range(count - 20)]
    colours = np.array([*paired[::2], *paired[1::2], *extra])
    return (colours[:count] * 255).round().astype(np.uint8)
