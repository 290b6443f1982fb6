"""Which of a file's fields are the coordinates, the colour and the intensity."""

from collections.abc import Sequence

import numpy as np

from pdnet.formats.table import RGB, XYZ, plain_name

KEPT = 'input_'
"""What a prediction puts before the name of a field of the input whose name it takes."""

_HARMONIC = tuple(f'f_dc_{index}' for index in range(3))  # a Gaussian splat's colour
_HARMONIC_SCALE = 0.5 / np.sqrt(np.pi)  # the constant spherical harmonic
_COLOUR_SPELLINGS = (  # best first
    tuple(KEPT + channel for channel in RGB),
    _HARMONIC,
    RGB,
    tuple(f'diffuse_{channel}' for channel in RGB),
    ('r', 'g', 'b'),
)


def by_plain_name(fields: Sequence[str]) -> dict[str, str]:
    """A file's fields by their `plain_name`; of two that share one, the first."""
    return {plain_name(name): name for name in reversed(fields)}


def measured_fields(fields: Sequence[str]) -> dict[str, str]:
    """Map x, y, z, red, green, blue and intensity to the file's names, for those that it has."""
    plain = by_plain_name(fields)
    found = {name: plain[name] for name in (*XYZ, 'intensity') if name in plain}
    for spelling in _COLOUR_SPELLINGS:
        if set(spelling) <= plain.keys():
            keys = _HARMONIC if spelling == _HARMONIC else RGB
            return found | {key: plain[name] for key, name in zip(keys, spelling, strict=True)}
    return found


def colour_of(table: np.ndarray) -> np.ndarray | None:
    """(N, 3) uint8, if the table has any."""
    names = table.dtype.names or ()
    if _HARMONIC[0] in names:
        harmonic = np.nan_to_num(np.stack([table[name] for name in _HARMONIC], axis=1))
        return np.rint(255 * (0.5 + _HARMONIC_SCALE * harmonic).clip(0, 1)).astype(np.uint8)
    if RGB[0] not in names:
        return None
    colour = np.stack([table[channel] for channel in RGB], axis=1)
    unfilled = colour.dtype != np.uint8 and not colour.any()  # as LAS point formats can be
    return None if unfilled else eight_bit(colour)


def eight_bit(colour: np.ndarray) -> np.ndarray:
    """Colour as uint8. Tools put 8-bit values in wider types, so the values tell the range."""
    if colour.dtype == np.uint8:
        return colour
    colour = np.nan_to_num(colour, True, 0, 0, 0)
    peak = colour.max()
    if peak > 255:
        colour = colour // 256
    elif colour.dtype.kind == 'f':
        colour = np.rint(colour * 255 if peak <= 1 else colour)
    return colour.clip(0, 255).astype(np.uint8)


def intensity_of(table: np.ndarray) -> np.ndarray | None:
    """(N,) float32. Whole numbers, which are all that LAS can hold, are 8-bit or 16-bit counts."""
    if 'intensity' not in (table.dtype.names or ()):
        return None
    values = np.nan_to_num(table['intensity'].astype(np.float32), False, 0, 0, 0)
    peak = values.max()
    if peak > 1 and (values == np.rint(values)).all():
        values /= 255 if peak <= 255 else max(peak, 65535)
    return values


def intensity_levels(intensity: np.ndarray) -> np.ndarray:
    """Its distinct quantiles, since scanners differ in range and curve."""
    return np.unique(np.quantile(intensity.astype(np.float32), np.linspace(0, 1, 17)))
