"""`classes.txt`: the classes, and the values that stand for them in a user's files."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from pdnet.errors import InputError
from pdnet.formats.text import read_text
from pdnet.limits import IGNORE, MAX_CLASSES

MAX_CODE = 65_535

# The standard classes of LAS 1.4, less 0 and 1, which say that a point has none.
ASPRS = {
    2: 'ground', 3: 'low vegetation', 4: 'medium vegetation', 5: 'high vegetation', 6: 'building',
    7: 'low noise', 9: 'water', 10: 'rail', 11: 'road', 13: 'guard wire', 14: 'conductor',
    15: 'tower', 16: 'insulator', 17: 'bridge deck', 18: 'high noise',
}  # fmt: skip
_CODED_LINE = re.compile(r'(.*\S)\s*=\s*(\d[\d\s,;-]*?)[\s,;]*(#.*)?')
_NUMBERED_LINES = (  # as in `2 ground`, and in `ground: 2` or two columns of a spreadsheet
    re.compile(r'(?P<code>\d+)[\s,;:.=][\s,;:.=-]*(?P<name>.*)'),
    re.compile(r'(?P<name>[^\t,;:(]*[^\s,;:(]) *(?:[\t,;:(]|->)\s*(?P<code>\d+)\)?'),
)
_SHOWN = 20  # lines of a proposed file


@dataclass(frozen=True)
class Classes:
    """Label i is `names[i]`. Files hold i itself or, if there are codes, any of `codes[i]`."""

    names: tuple[str, ...]
    codes: tuple[tuple[int, ...], ...] | None = None

    def __len__(self) -> int:
        return len(self.names)

    @classmethod
    @cache
    def numbered(cls, count: int = MAX_CLASSES) -> 'Classes':
        """For a scene whose classes have no names, or are not known."""
        return cls(tuple(map(str, range(count))))

    def decode(self, values: np.ndarray, where: object) -> np.ndarray:
        """A file's values of any type as new uint8 labels. Negative values and NaN mean none."""
        values = np.ascontiguousarray(values)
        if values.dtype.kind == 'f' and (odd := np.abs(values - np.rint(values)) > 0).any():
            raise InputError(f'{where}: label {values[odd][0]:g} is not a whole number')
        if self.codes is not None:
            table = np.full(MAX_CODE + 2, IGNORE, np.uint8)
            for label, codes in enumerate(self.codes):
                table[list(codes)] = label
            known = (values >= 0) & (values <= MAX_CODE)
            return table[np.where(known, values, np.array([-1], np.int32)).astype(np.int32)]
        if values.dtype != np.uint8:
            values = np.where(values >= 0, values, np.uint8(IGNORE))
        if (outside := (values >= len(self)) & (values != IGNORE)).any():
            found = ', '.join(f'{value:g}' for value in np.unique(values[outside])[:8])
            cause = (
                f'{where}: labels outside classes.txt: {found}; labels run from 0 to '
                f'{len(self) - 1}, and {IGNORE} or a negative value means none'
            )
            raise CodesNeededError(cause, self, np.unique(values))
        return values.astype(np.uint8)

    def encode(self, labels: np.ndarray) -> np.ndarray:
        """The values that a file holds for these labels: each class's first code, if any."""
        if self.codes is None:
            return labels
        first = np.array([codes[0] for codes in self.codes])
        return first.astype(np.min_scalar_type(first.max()))[labels]

    def how_to_code(self, values: Sequence[int]) -> str:
        """The end of a message: the lines to write for files that have these values, in order."""
        real = [value for value in values if value > 1]
        names = ASPRS
        if len(real) == len(self):
            names = dict(zip(real, self.names, strict=True))
        elif max(values, default=0) < len(self):
            names = dict(enumerate(self.names))
            values = list(names) if len(names) <= _SHOWN else values
        pairs = [('# ' * (code <= 1) + names.get(code, f'class {code}'), code) for code in values]
        return (
            'give each class its codes in classes.txt, and check that the names fit. A code that '
            f'is left out, or behind a #, is unlabelled:{_lines(pairs)}'
        )


class CodesNeededError(InputError):
    """A file's values are not plainly labels. `found` lets a caller pool those of several files."""

    def __init__(
        self, cause: str, classes: Classes | None = None, found: Iterable[float] = ()
    ) -> None:
        self.cause = cause
        self.found = [int(value) for value in found if 0 <= value <= MAX_CODE and value != IGNORE]
        if classes is not None:  # else this is a copy, as between processes
            cause += '. To settle that for this file (`pdnet check` covers all), '
            cause += classes.how_to_code(self.found)
        super().__init__(cause)


def read_classes(path: Path) -> Classes:
    """Read names, where line i (from 0) names label i, or lines such as `vegetation = 3, 4, 5`."""
    return parse_classes(read_text(path), path)


def parse_classes(text: str, path: Path) -> Classes:
    lines = [line.strip() for line in text.rstrip().splitlines()]
    written = {n: line for n, line in enumerate(lines, 1) if line and not line.startswith('#')}
    coded = [line for line in written.values() if _CODED_LINE.fullmatch(line)]
    # A name such as "pipe d=100" among others is only a name.
    if len(coded) > len(written) / 2 or any(' = ' in line for line in coded):
        classes = _parse_codes(written, path)
    else:
        classes = _parse_names(lines, path)
    if not 0 < len(classes) <= MAX_CLASSES:
        raise InputError(
            f'{path}: needs 1 to {MAX_CLASSES} names, one a line, but has {len(classes)}'
        )
    return classes


def _parse_names(names: list[str], path: Path) -> Classes:
    for line, name in enumerate(names, 1):
        if not name or name.startswith('#'):
            raise InputError(
                f'{path}: line {line} is {"a comment" if name else "blank"}, which leaves '
                'the labels after it in doubt; delete it, or put a class name there'
            )
    if len(names) == 1 and re.search('[,;\t]', names[0]):
        raise InputError(f'{path}: the names share a line; write them one a line')
    for pattern in _NUMBERED_LINES:
        _refuse_numbers_out_of_place(names, pattern, path)
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(
                f'{path}: {name!r} is listed {count} times; to merge labels, give every class its '
                f'codes:{_lines([(each, label) for label, each in enumerate(names)])}'
            )
    return Classes(tuple(names))


def _refuse_numbers_out_of_place(lines: list[str], pattern: re.Pattern[str], path: Path) -> None:
    """Every line has a number, which would be taken for a part of its name."""
    pairs = [(each['name'], int(each['code'])) for each in map(pattern.fullmatch, lines) if each]
    if len(pairs) < len(lines) or len({name for name, _ in pairs if name}) == 1 < len(lines):
        return  # the second is a series, such as `level: 1` and `level: 2`
    for label, (_, code) in enumerate(pairs):
        if code != label:
            raise InputError(
                f'{path}: line {label + 1} is {lines[label]!r}, but it names label {label}. List '
                "names alone, in the order of their labels from 0, or if these are the files' "
                f'codes, write:{_lines(pairs)}'
            )


def _parse_codes(lines: dict[int, str], path: Path) -> Classes:
    owners: dict[int, str] = {}
    for number, line in lines.items():
        where, match = f'{path}: line {number} is {line!r}', _CODED_LINE.fullmatch(line)
        if match is None or ' = ' in match[1]:
            raise InputError(f'{where}; every line needs a name and codes, as in "tree = 4, 5"')
        for word in re.split(r'[\s,;]+', re.sub(r'\s*-\s*', '-', match[2])):
            ends = [int(end) if 0 < len(end) < 10 else -1 for end in word.split('-')]
            if len(ends) > 2 or not 0 <= ends[0] <= ends[-1] <= MAX_CODE:
                raise InputError(f'{where}; {word} is no code or range from 0 to {MAX_CODE:,}')
            for code in range(ends[0], ends[-1] + 1):
                if owners.setdefault(code, match[1]) != match[1]:
                    raise InputError(f'{where}, but code {code} belongs to {owners[code]!r}')
    codes: dict[str, list[int]] = {}
    for code, name in owners.items():
        codes.setdefault(name, []).append(code)
    return Classes(tuple(codes), tuple(map(tuple, codes.values())))


def _lines(pairs: Sequence[tuple[str, int]]) -> str:
    shown = ''.join(f'\n    {name} = {code}' for name, code in pairs[:_SHOWN])
    return shown + '\n    ...' * (len(pairs) > _SHOWN)
