"""A set of scenes, of which those used last stay in memory with their descriptions."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import torch

from pdnet.labelling.cache import described
from pdnet.labelling.description import Description, Progress
from pdnet.progress import progress
from pdnet.scenes import Cloud, Scene

_POINTS = 8_000_000  # that are held, beside those of the last scene


@dataclass(frozen=True)
class Scan:
    cloud: Cloud  # without labels
    description: Description  # numbered by the scene's place in the set


class Scans:
    """See `describe` for the arguments. Without `report`, progress is shown in the terminal."""

    def __init__(
        self,
        scenes: Mapping[str, Scene],
        device: torch.device,
        voxel_size: float = 0,
        report: Progress | None = None,
    ) -> None:
        self.scenes, self.device, self.voxel_size = scenes, device, voxel_size
        self.report = report
        self.numbers = {scene: number for number, scene in enumerate(scenes)}
        self._held: dict[str, Scan] = {}

    def __getitem__(self, scene: str) -> Scan:
        scan = self._held.pop(scene, None)
        while sum(len(each.cloud) for each in self._held.values()) > _POINTS:
            del self._held[next(iter(self._held))]
        self._held[scene] = scan = scan or self.read(scene)
        return scan

    def read(self, scene: str) -> Scan:
        """Without holding it. Any thread may call this."""
        cloud = self.scenes[scene].read_cloud(labels=False)
        found = described(self.scenes[scene], cloud, self.device, self.voxel_size, self.report)
        return Scan(cloud, found.numbered(self.numbers[scene]))

    def counting(self, scenes: Sequence[str]) -> Iterator[str]:
        """These, under a progress bar if they take long."""
        return iter(scenes) if self.report or not scenes else progress(scenes, 'scene')
