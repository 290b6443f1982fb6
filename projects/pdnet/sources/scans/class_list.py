"""`classes.txt`, written from what the scans hold. A line that is there keeps its meaning."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import chain, count
from pathlib import Path
from typing import Any

from pdnet.errors import InputError
from pdnet.formats.text import read_text
from pdnet.limits import IGNORE, MAX_CLASSES
from pdnet.scenes.classes import ASPRS, Classes, parse_classes, read_classes
from pdnet.scenes.write import write_lines

Record = Mapping[str, Any]  # what a scene's import found

_HEADING = '# pdnet prepare scans adds a line for each new code. It has met:'
_PLACEHOLDER = 'unnamed = 64  # stands in until there are classes; replace it with yours'
_GROUND = 2
_FIRST_FREE = 64  # LAS leaves the codes from here on to its users


class ClassList:
    """The file's lines, with what a run adds. `records` are those of the imported scenes.

    Every line has its codes, so that scans of any kind can join later. The heading marks a file
    that may be extended, and keeps a line that its user has deleted from coming back.
    """

    def __init__(self, root: Path, records: Iterable[Record]) -> None:
        self.path, self.notes = root / 'classes.txt', list[str]()
        self._given = {code for each in records for code in each.get('given_codes', ())}
        self._lines, self.classes = [_HEADING], Classes((), ())
        if self.path.exists():
            lines = read_text(self.path).rstrip().splitlines()
            self._lines = [line for line in lines if line != _PLACEHOLDER]
            if _count(self._lines) or _PLACEHOLDER not in lines:
                self.classes = read_classes(self.path)
        self._ours = any(line.startswith(_HEADING) for line in self._lines)
        headings = ' '.join(line for line in self._lines if line.startswith(_HEADING))
        self._met = set(map(int, re.findall(r'\d+', headings)))

    def refuse_clashes(self, las_codes: Iterable[int], where: Path) -> None:
        """LAS's code 2 is ground, and must not be read as a class that we gave that number."""
        for code in self._given.intersection(las_codes):
            by_that_name = self.classes.codes is not None and code in ASPRS
            if (name := self._owners().get(code)) and not by_that_name:
                raise InputError(
                    f'{where}: its classification has {code}, which in {self.path} stands for '
                    f'{name}, a class that came as files. Import both into a new root in one run'
                )

    def add_codes(self, records: Sequence[Record]) -> None:
        """Name the codes that are new, unless the file is the user's own."""
        found = {code for each in records for code in each.get('codes', ())}
        new = sorted(found - self._met - self._owners().keys())
        self._met |= found
        if new and self._ours:
            self._add([_line(code, records) for code in new])
        elif new:
            listed = ', '.join(map(str, new))
            self.notes.append(f'{self.path} is left as it is, and has no class for {listed}')

    def add_names(self, names: Iterable[str]) -> None:
        """Give each class that came as files a code: that of LAS, if it has one."""
        if lines := self._new_lines(names):
            self._add(lines)

    def _new_lines(self, names: Iterable[str], taken: Collection[int] = ()) -> list[str]:
        known = set(map(_key, self.classes.names))
        new = {_key(name): name for name in sorted(names) if _key(name) not in known}
        used, lines = {*self._met, *self._owners(), *taken, IGNORE}, []
        for key, name in new.items():
            standard = (code for code in ASPRS if ASPRS[code] == key)
            code = next(code for code in chain(standard, count(_FIRST_FREE)) if code not in used)
            used.add(code)
            lines.append(name if self.classes.codes is None else f'{name} = {code}')
        return lines

    @property
    def names(self) -> tuple[str, ...]:
        return self.classes.names

    def add_class(self, name: str, taken: Collection[int]) -> None:
        """Add a class that its user has named, with none of the `taken` codes."""
        self._require_free(name)
        added = self._new_lines([name], taken)
        self._require_names(self._lines + added, (*self.names, name))
        self._add(added)

    def renaming(self, old: str, new: str) -> list[str]:
        """The file's lines with another name for a class. Nothing is written."""
        if old not in self.names:
            raise InputError(f'{self.path} has no class {old!r}')
        self._require_free(new, old)
        own = re.compile(rf'^\s*{re.escape(old)}(?=\s*{"=" if self.classes.codes else "$"})')
        lines = [own.sub(lambda _: new, line) for line in self._lines]
        self._require_names(lines, tuple(new if name == old else name for name in self.names))
        return lines

    def _require_free(self, name: str, but: str = '') -> None:
        if not (name.strip() and name.isprintable()):
            raise InputError('a class needs a name, of one line')
        if twins := [each for each in self.names if _key(each) == _key(name) and each != but]:
            raise InputError(f'there is a class {twins[0]!r} already')

    def _require_names(self, lines: list[str], names: tuple[str, ...]) -> None:
        if len(names) > MAX_CLASSES:
            raise InputError(f'there can be no more than {MAX_CLASSES} classes')
        with suppress(InputError):
            if parse_classes('\n'.join(lines), self.path).names == names:
                return
        raise InputError(
            f'{self.path} cannot hold that name. Take one line of text that does not start with # '
            'or a number, and has no ='
        )

    def code_of(self, name: str) -> int:
        return next(code for code, owner in self._owners().items() if _key(owner) == _key(name))

    def finish(self) -> None:
        """A root needs the file, also before anything is labelled."""
        if not self.path.exists():
            self._add([])

    def _owners(self) -> dict[int, str]:
        names = self.classes.names
        codes = self.classes.codes or [(label,) for label in range(len(names))]
        return {code: name for name, own in zip(names, codes, strict=True) for code in own}

    def _add(self, added: Sequence[str]) -> None:
        heading = f'{_HEADING} {", ".join(map(str, sorted(self._met))) or "none"}'
        lines = [heading if line.startswith(_HEADING) else line for line in self._lines] + [*added]
        if (total := _count(lines)) > MAX_CLASSES:
            raise InputError(
                f'{self.path}: the scans hold {total} classes, and the limit is {MAX_CLASSES}. '
                'List the codes to keep there, or name the right field with --label-field'
            )
        write_lines(self.path, lines if total else [*lines, _PLACEHOLDER])
        self._lines, self.classes = lines, read_classes(self.path) if total else self.classes
        if shown := ''.join(f'\n    {line}' for line in added):
            self.notes.append(f'{self.path} has new lines; check them, or rename:{shown}')


def _line(code: int, records: Sequence[Record]) -> str:
    """Code 1 is what a classifier left over, where ground was found and nothing is untouched."""
    having = [each for each in records if code in each.get('codes', ())]
    if not all(each['las_codes'] for each in having) and code < _GROUND:
        return f'class {code} = {code}'
    if code >= _GROUND:
        named = code in ASPRS and any(each['las_codes'] for each in having)
        return f'{ASPRS[code] if named else f"class {code}"} = {code}'
    if code == 1 and all(_GROUND in each['codes'] and 0 not in each['codes'] for each in having):
        return "other = 1  # 'unclassified' in LAS, taken for a class; with a # in front it is none"
    name = 'other' if code else 'never classified'
    return f'# {name} = {code}  # taken for unlabelled; remove the first # to make it a class'


def _count(lines: Iterable[str]) -> int:
    return sum(bool(line.strip()) and not line.lstrip().startswith('#') for line in lines)


def _key(name: str) -> str:
    return re.sub(r'[\s_-]+', ' ', name).casefold()
