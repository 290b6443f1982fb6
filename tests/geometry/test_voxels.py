import numpy as np
import pytest
import torch

from pdnet.errors import InputError
from pdnet.geometry.voxels import MAX_COORDINATE, MAX_SCENES, morton_keys, voxelize


def test_points_land_in_their_cells():
    rng = np.random.default_rng(0)
    xyz = rng.normal(size=(2000, 3)).astype(np.float32)
    scene = rng.integers(3, size=2000)
    cells = np.column_stack([scene, np.floor(xyz / 0.25)])

    voxels = voxelize(torch.from_numpy(xyz), torch.from_numpy(scene), 0.25)

    assert voxels.coords.dtype == torch.int32
    assert len(voxels.coords) == len(np.unique(cells, axis=0))
    np.testing.assert_array_equal(voxels.coords[voxels.index], cells)


def test_a_scene_does_not_depend_on_its_batch():
    xyz = torch.randn(600, 3, generator=torch.Generator().manual_seed(0))
    xyz[300:] -= 77.7
    scene = torch.arange(600) // 300

    alone, together = voxelize(xyz[:300], scene[:300], 0.3), voxelize(xyz, scene, 0.3)

    assert torch.equal(together.coords[: len(alone.coords)], alone.coords)
    assert torch.equal(together.index[:300], alone.index)


def test_keys_interleave_bits():
    far = MAX_COORDINATE
    rows = [[0, 0, 0, 0], [1, -1, 2, -3], [MAX_SCENES - 1, far, -far, far], [7, 12345, -4321, 9]]
    expected = []
    for scene, *axes in rows:
        digits = zip(*(f'{value + 2**16:017b}' for value in axes), strict=True)
        expected.append(int(f'{scene:b}' + ''.join(map(''.join, digits)), 2))

    assert morton_keys(torch.tensor(rows, dtype=torch.int32)).tolist() == expected


def test_no_points():
    voxels = voxelize(torch.empty(0, 3), torch.empty(0, dtype=torch.long), 0.05)
    assert voxels.coords.shape == (0, 4)
    assert voxels.index.shape == (0,)


@pytest.mark.parametrize(
    ('x', 'scene', 'size', 'message'),
    [
        (-3300.0, 0, 0.05, 'from the origin'),
        (1e30, 0, 0.05, 'from the origin'),
        (float('nan'), 0, 0.05, 'NaN'),
        (0.0, MAX_SCENES, 0.05, 'Scene numbers'),
        (0.0, -1, 0.05, 'Scene numbers'),
        (0.0, 0, 0, 'voxel size'),
    ],
)
def test_refuses_what_has_no_key(x, scene, size, message):
    with pytest.raises(InputError, match=message):
        voxelize(torch.tensor([[x, 0, 0]]), torch.tensor([scene]), size)
