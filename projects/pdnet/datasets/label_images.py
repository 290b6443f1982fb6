"""The label images of a scene's frames, true or predicted."""

import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

_Packed = dict[str, tuple[tuple[int, ...], bytes]]


class LabelImages(Mapping[str, Any]):
    """(H, W) uint8 labels by frame name. They are kept compressed, so that thousands fit.

    They also leave a loader's worker as plain bytes, where each tensor would hold a file open.

    Args:
        packed: The `packed` of other instances.
        view: What turns a stored array into a value.
    """

    def __init__(self, packed: _Packed, view: Callable[[np.ndarray], Any] = np.asarray) -> None:
        self.packed = packed
        self._view = view

    def __setitem__(self, name: str, labels: np.ndarray) -> None:
        self.packed[name] = labels.shape, zlib.compress(labels.tobytes(), 1)

    def __getitem__(self, name: str) -> Any:
        shape, data = self.packed[name]
        return self._view(np.frombuffer(zlib.decompress(data), np.uint8).reshape(shape).copy())

    def __contains__(self, name: object) -> bool:
        return name in self.packed

    def __iter__(self) -> Iterator[str]:
        return iter(self.packed)

    def __len__(self) -> int:
        return len(self.packed)
