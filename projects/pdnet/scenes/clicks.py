"""`clicks.csv`: a header, then x, y, z and a class's name, in the coordinates of the cloud's file.

A file keeps its other columns, its separator and its decimal mark when clicks are added or removed.
"""

import csv
import io
import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from unicodedata import normalize

from pdnet.errors import InputError
from pdnet.files import replacing
from pdnet.formats.text import as_cell, from_cell, read_text
from pdnet.limits import MAX_TEXT_BYTES

CLICKS = 'clicks.csv'

_COLUMNS = ('x', 'y', 'z', 'class')


@dataclass(frozen=True)
class Click:
    xyz: tuple[float, float, float]
    name: str  # of its class
    cells: tuple[str, ...] = field(default=(), compare=False, repr=False)  # its row, if it was read
    line: int | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True)
class ClickFile:
    clicks: list[Click]
    header: tuple[str, ...] = _COLUMNS
    separator: str = ','
    decimal_mark: str = '.'

    @property
    def columns(self) -> list[int]:
        """Where x, y, z and the class are."""
        names = [name.strip().lstrip('/# ').lower() for name in self.header]
        return [names.index(name) for name in _COLUMNS]


def read_clicks(path: Path) -> ClickFile:
    """An absent file has none."""
    text = read_text(path) if path.exists() else ''
    first = text.lstrip().partition('\n')[0]
    separator = max(',;\t', key=first.count)
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    try:
        rows = [(reader.line_num, tuple(row)) for row in reader if ''.join(row).strip()]
    except csv.Error as error:
        raise InputError(f'{path}: line {reader.line_num}: {error}') from error
    if not rows:
        return ClickFile([])
    file = ClickFile([], rows[0][1], separator)
    try:
        columns = file.columns
    except ValueError:
        raise InputError(f'{path}: the first line must name the columns x,y,z,class') from None
    clicks = [_click(row, columns, len(file.header), path, line) for line, row in rows[1:]]
    commas = any(',' in click.cells[column] for click in clicks for column in columns[:3])
    return replace(file, clicks=clicks, decimal_mark=',' if commas else '.')


def _click(row: tuple[str, ...], columns: list[int], width: int, path: Path, line: int) -> Click:
    if len(row) <= max(columns) or ''.join(row[width:]).strip():
        raise InputError(f'{path}: line {line} has {len(row)} cells, and the header {width}')
    *numbers, name = (row[column].strip() for column in columns)
    try:
        x, y, z = (float(each.replace(',', '.')) for each in numbers)
    except ValueError:
        x = y = z = math.nan
    if not math.isfinite(x + y + z):
        raise InputError(f'{path}: line {line}: {", ".join(map(repr, numbers))} are no coordinates')
    return Click((x, y, z), normalize('NFC', from_cell(name)), row, line)


def write_clicks(path: Path, like: ClickFile, clicks: Iterable[Click]) -> None:
    """Replace the file, in the form of the one that was read."""
    text, columns = io.StringIO(), like.columns
    table = csv.writer(text, delimiter=like.separator)
    table.writerow(like.header)
    for click in clicks:
        cells = list(click.cells or [''] * len(like.header))
        for column, value in zip(columns, () if click.cells else click.xyz, strict=False):
            cells[column] = repr(value).replace('.', like.decimal_mark)
        cells[columns[3]] = as_cell(click.name)
        table.writerow(cells)
    # Only names with accents need the BOM that tells Excel of UTF-8, and plain readers trip on it.
    content = text.getvalue().encode('utf-8' if text.getvalue().isascii() else 'utf-8-sig')
    if len(content) > MAX_TEXT_BYTES:
        raise InputError(f'{path}: too many clicks; put so many labels into the cloud itself')
    with replacing(path) as partial:
        partial.write_bytes(content)
