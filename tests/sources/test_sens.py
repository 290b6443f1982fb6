import io
import struct
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pdnet.errors import InputError
from pdnet.sources.scannet.sens import SensReader
from tests.sources import scannet_files as files

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)
SCAN = files.make_scan('scene0000_00', frames=3, points=10, sizes=((16, 12), (8, 6)))
TRAILER = 136  # bytes of IMU data after the frames


def encode(scan, **options):
    stream = io.BytesIO()
    files.write_sens(stream, scan, **options)
    return stream.getvalue()


def read_all(content):
    sens = SensReader(io.BytesIO(content), Path('scan.sens'))
    return [(r.pose, sens.read_colour(r), sens.read_depth(r)) for r in sens.records()]


CONTENT = encode(SCAN)


@seeded
@given(
    seed=st.integers(0, 2**32 - 1),
    count=st.integers(1, 5),
    shape=st.tuples(st.integers(1, 9), st.integers(1, 9)),
    depth_codec=st.sampled_from([0, 1]),
)
def test_what_is_written_is_read(seed, count, shape, depth_codec):
    rng = np.random.default_rng(seed)
    shots = [
        files.Shot(
            pose=rng.normal(size=(4, 4)).astype(np.float32),
            jpeg=rng.bytes(rng.integers(200)),
            depth=rng.integers(2**16, size=shape, dtype=np.uint16),
            label=SCAN.shots[0].label,
        )
        for _ in range(count)
    ]
    frames = read_all(encode(replace(SCAN, shots=shots), depth_codec=depth_codec))
    for (pose, colour, depth), shot in zip(frames, shots, strict=True):
        np.testing.assert_array_equal(pose, shot.pose)
        np.testing.assert_array_equal(depth, shot.depth)
        assert colour == shot.jpeg


@seeded
@given(st.integers(0, len(CONTENT) - TRAILER - 1))
def test_any_truncation_is_named(length):
    with pytest.raises(InputError, match=r'scan\.sens: truncated'):
        read_all(CONTENT[:length])


@seeded
@given(st.integers(0, len(CONTENT) - 1) | st.integers(290, 430), st.binary(min_size=1, max_size=8))
def test_any_damage_is_refused_or_leaves_depth_right(offset, noise):
    content = CONTENT[:offset] + noise + CONTENT[offset + len(noise) :]
    scale_field = range(320 - len(noise) + 1, 324)
    try:
        frames = read_all(content)
    except InputError as error:
        assert str(error).startswith('scan.sens: ')  # noqa: PT017
    else:
        for (_, _, depth), shot in zip(frames, SCAN.shots, strict=False):
            assert offset in scale_field or (depth == shot.depth).all()


def test_a_header_that_claims_billions_of_frames():
    with pytest.raises(InputError, match='5,000,000,000 frames'):
        read_all(CONTENT[:324] + struct.pack('<Q', 5 * 10**9) + CONTENT[332:])


def test_memory_does_not_grow_with_the_file(tmp_path):
    path = tmp_path / 'scan.sens'
    path.write_bytes(encode(replace(SCAN, shots=SCAN.shots * 1000)))
    with path.open('rb') as stream:
        tracemalloc.start()
        sens = SensReader(stream, path)
        count = sum(sens.read_depth(record).size > 0 for record in sens.records())
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert count == 3000
    assert peak < path.stat().st_size / 20
