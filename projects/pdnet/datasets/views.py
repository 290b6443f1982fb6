"""Which of a scene's frames to read."""

from collections.abc import Sequence

import numpy as np

from pdnet.scenes import Cloud, Frame

_PROBES = 1024  # points on which coverage is judged


def spread_frames(frames: Sequence[Frame], count: int) -> list[Frame]:
    """At most `count` frames, evenly spaced."""
    count = min(count, len(frames))
    return [frames[(2 * index + 1) * len(frames) // (2 * count)] for index in range(count)]


def random_frames(frames: Sequence[Frame], count: int, rng: np.random.Generator) -> list[Frame]:
    """At most `count` distinct frames, at random."""
    return [frames[i] for i in rng.choice(len(frames), min(count, len(frames)), replace=False)]


def covering_frames(frames: Sequence[Frame], count: int, cloud: Cloud) -> list[Frame]:
    """At most `count` frames, each the one whose frustum adds most points to those before it."""
    if len(frames) <= count:
        return list(frames)
    xyz = cloud.xyz if cloud.usable is None else cloud.xyz[cloud.usable]
    probes = xyz[:: max(len(xyz) // _PROBES, 1)]
    cameras = np.stack([frame.projection((1, 1), cloud.origin) for frame in frames])
    u, v, z = (cameras[:, :, :3] @ probes.T + cameras[:, :, 3:]).transpose(1, 0, 2)
    unseen = (u >= 0) & (u < z) & (v >= 0) & (v < z)  # (frames, probes)
    chosen: list[int] = []
    for _ in range(count):
        gains = unseen.sum(1)
        gains[chosen] = -1
        chosen.append(int(gains.argmax()))
        unseen &= ~unseen[chosen[-1]]
    return [frames[index] for index in chosen]
