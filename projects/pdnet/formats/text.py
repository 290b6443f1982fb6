"""The small text files of a scene folder: lists, class names, matrices and `meta.json`."""

import json
import re
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np

from pdnet.errors import InputError
from pdnet.limits import MAX_TEXT_BYTES

_PUNCTUATION = str.maketrans(',;[]"', '     ')
_MSVC_NON_FINITE = re.compile(
    r'1\.#(INF|IND|QNAN)\d*|nan\(ind\)'
)  # how Windows exporters print a lost pose
_MONTH = (
    r'(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(uary|ruary|ch|il|[ey]|ust|t|t?ember|ober)?'
)
_NO_TEXT = re.compile(  # to a spreadsheet: a formula, a truth value, or a number, date or time
    rf'\s*([=+\-@#\uff1d\uff0b\uff0d\uff20].*|true|false|(?=.*\d)([\W\de]|[ap]m|{_MONTH})+)',
    re.IGNORECASE | re.DOTALL,
)


def read_text(path: Path) -> str:
    """Read a UTF-8 file, with or without a BOM, whatever its line ends."""
    try:
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise InputError(
                f'{path}: larger than the {MAX_TEXT_BYTES >> 20} MB a text file may be'
            )
        text = path.read_text(encoding='utf-8-sig')
    except OSError as error:
        raise InputError(f'{path}: {error.strerror}') from error
    except UnicodeDecodeError as error:
        raise InputError(f'{path}: not UTF-8 text; save it as UTF-8') from error
    if '\0' in text:
        raise InputError(f'{path}: not UTF-8 text; save it as UTF-8')
    return text


def check_id(scene_id: str, origin: Path) -> None:
    """Refuse an id that is not a plain folder name. `origin` is where it was found."""
    if not scene_id or scene_id.startswith('.') or re.search(r'[/\\]', scene_id):
        raise InputError(
            f'{origin}: {scene_id!r} is no scene id; an id is a folder name, not a path'
        )


def read_ids(path: str | Path) -> list[str]:
    """Read scene ids, one a line, in order. Blank lines, `#` lines and repeats are dropped."""
    path = Path(path)
    lines = (line.strip() for line in read_text(path).splitlines())
    ids = list(dict.fromkeys(line for line in lines if line and not line.startswith('#')))
    for scene_id in ids:
        check_id(scene_id, path)
    return ids


def read_meta(path: Path) -> dict[str, Any]:
    """Read a JSON object; an absent file is an empty one."""
    if not path.is_file():
        return {}
    try:
        meta = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InputError(f'{path}: not valid JSON: {error}') from error
    if not isinstance(meta, dict):
        raise InputError(f'{path}: must hold a JSON object')
    return meta


def read_matrix(path: Path, shapes: tuple[tuple[int, int], ...]) -> np.ndarray:
    """Read a float64 matrix of one of `shapes`, written a row a line or as one row or column."""
    written = read_text(path)
    text = _MSVC_NON_FINITE.sub('inf', written).translate(_PUNCTUATION)
    rows = []
    for number, line in enumerate(text.splitlines(), 1):
        try:
            row = [float(word) for word in line.partition('#')[0].split()]
        except ValueError as error:
            raise InputError(f'{path}: line {number}: {error}') from error
        if row:
            rows.append(row)
    lengths = [len(row) for row in rows]
    for height, width in shapes:
        if lengths in ([width] * height, [width * height], [1] * (width * height)):
            return np.array(rows).reshape(height, width)
    wanted = ' or '.join(f'{height}x{width}' for height, width in shapes)
    found = f'rows of {", ".join(map(str, lengths[:8]))} numbers' if rows else 'no numbers'
    decimal_commas = re.search(r'\d,\d', written) and '.' not in written
    hint = '; decimals take a point, not a comma' if decimal_commas else ''
    raise InputError(f'{path}: expected a {wanted} matrix, found {found}{hint}')


def folded(name: str) -> str:
    """The same for names that some file system takes for one."""
    return normalize('NFC', name).casefold()


def as_cell(text: str) -> str:
    """Text for a CSV file, which a spreadsheet will take for text."""
    return "'" * bool(_NO_TEXT.fullmatch(text.lstrip("'"))) + text


def from_cell(cell: str) -> str:
    return cell.removeprefix("'") if _NO_TEXT.fullmatch(cell.lstrip("'")) else cell
