"""A root's classes and clicks on disk, for any number of threads and processes at once.

Each change reads the files anew under a lock, and replaces them whole.
"""

import json
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from unicodedata import normalize

from filelock import FileLock

from pdnet.errors import InputError
from pdnet.files import write_text, writing
from pdnet.formats.text import read_meta
from pdnet.scenes import Classes, Scene
from pdnet.scenes.cache import file_version
from pdnet.scenes.clicks import CLICKS, Click, read_clicks, write_clicks
from pdnet.scenes.locating import labels_of
from pdnet.scenes.scene import scene_ids
from pdnet.scenes.write import write_lines
from pdnet.sources.scans.class_list import ClassList
from pdnet.sources.scans.ledger import Ledger


class ClickStore:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._renaming = root / '.renaming.json'  # a rename takes many files, and may be cut short
        self._lock, self._threads = FileLock(root / '.clicks.lock'), threading.RLock()
        self._read: dict[str, tuple[object, list[Click]]] = {}

    def path(self, scene: str) -> Path:
        return self.root / 'scenes' / scene / CLICKS

    def classes(self) -> Classes:
        """None at all in a root that `pdnet prepare scans` found no labels for."""
        return ClassList(self.root, ()).classes

    def clicks(self, scene: str) -> list[Click]:
        """The same list, for as long as the file is the same."""
        version = self._version(self.path(scene))
        if (known := self._read.get(scene)) is None or known[0] != version:
            self._read[scene] = known = version, read_clicks(self.path(scene)).clicks
        return known[1]

    def snapshot(self, scenes: Sequence[str]) -> tuple[Classes, dict[str, list[Click]]]:
        """Classes and clicks that fit each other. A root that is only read needs no lock."""
        with self._locked() if Path(self._lock.lock_file).exists() else self._threads:
            return self.classes(), {scene: self.clicks(scene) for scene in scenes}

    def version(self, scenes: Sequence[str]) -> object:
        """What changes whenever a class or a click does."""
        return [
            self._version(path) for path in (self.root / 'classes.txt', *map(self.path, scenes))
        ]

    def change(self, scene: str, add: Sequence[Click] = (), remove: Sequence[Click] = ()) -> None:
        """Of equal clicks, the last ones are removed."""
        with self._locked():
            file, unwanted, kept = read_clicks(path := self.path(scene)), Counter(remove), []
            labels_of(add, self.classes(), scene)
            for click in reversed(file.clicks):
                unwanted[click] -= 1
                kept += [click] * (unwanted[click] < 0)
            write_clicks(path, file, [*kept[::-1], *add])

    def add_class(self, name: str) -> None:
        taken = self.codes_in_clouds if self.classes().codes is not None else ()
        with self._locked():
            self._class_list().add_class(name, taken)

    @cached_property
    def codes_in_clouds(self) -> set[int]:
        """A class with one of these would have labels from the start."""
        found = set[int]()
        for scene in scene_ids(self.root):
            with suppress(InputError):  # whatever goes on to use the scene reports that
                found |= Scene(self.root / 'scenes' / scene).sources.cloud.stored_codes()
        return found

    def rename_class(self, old: str, new: str) -> None:
        with self._locked():
            self.snapshot(scene_ids(self.root))  # a file that cannot be read stops it here
            lines = self._class_list().renaming(old, new)
            write_text(self._renaming, json.dumps(dict(old=old, new=new, lines=lines)))
            self._finish_renaming()

    def _finish_renaming(self) -> None:
        if not (plan := read_meta(self._renaming)):
            return
        old, new = (normalize('NFC', plan[key]) for key in ('old', 'new'))
        for path in map(self.path, scene_ids(self.root)):
            file = read_clicks(path)
            clicks = [replace(each, name=new) if each.name == old else each for each in file.clicks]
            if clicks != file.clicks:
                write_clicks(path, file, clicks)
        write_lines(self.root / 'classes.txt', plan['lines'])
        self._renaming.unlink()

    def _class_list(self) -> ClassList:
        return ClassList(self.root, Ledger(self.root).records.values())

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with self._threads, writing(self.root), self._lock:
            self._finish_renaming()
            yield

    @staticmethod
    def _version(path: Path) -> object:
        try:
            return path.stat().st_ino, file_version(path)
        except FileNotFoundError:
            return None
