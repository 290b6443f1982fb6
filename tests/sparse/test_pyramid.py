import pytest
import torch

from pdnet.errors import InputError
from pdnet.geometry.voxels import MAX_COORDINATE, MAX_SCENES
from pdnet.sparse import backends, build_pyramid, select_backend
from pdnet.sparse.octree import build_octree, refine_neighbours
from pdnet.tree import map_tensors
from tests.sparse.helpers import level_coords, random_coords


def test_parents_halve_the_coordinates(target):
    backend, device = target
    coords = random_coords(150, (37, 21, 5))
    pyramid = build_pyramid(coords.to(device), backend=backend)
    for i, (level, found) in enumerate(
        zip(pyramid.levels, level_coords(pyramid, coords), strict=True)
    ):
        expected = {(scene, x >> i, y >> i, z >> i) for scene, x, y, z in coords.tolist()}
        assert level.rows == len(expected)
        assert set(map(tuple, found.tolist())) == expected


def test_neighbours_at_the_limits_match_a_dictionary():
    far = MAX_COORDINATE - 2
    corners = torch.tensor([[0, far, far, far], [0, -far, far, far], [MAX_SCENES - 2, 0, -far, 0]])
    coords = (corners[:, None] + random_coords(60, (5, 5, 5))).flatten(0, 1)
    rows = {tuple(voxel): row for row, voxel in enumerate(coords.tolist())}
    steps = torch.cartesian_prod(*[torch.arange(-1, 2)] * 3).tolist()
    expected = [
        [rows.get((scene, x + i, y + j, z + k), -1) for i, j, k in steps] for scene, x, y, z in rows
    ]
    for depth in (2, 11):
        assert build_octree(coords, depth).tables(refine_neighbours)[0].tolist() == expected


def test_padded_pyramids_differ_only_in_their_values(triton_target):
    backend, device = triton_target
    shapes = [
        map_tensors(
            lambda tensor: (tensor.shape, tensor.dtype),
            build_pyramid(random_coords(count).to(device), 3, 5, backend, lambda name, size: 130),
        )
        for count in (0, 7, 130)
    ]
    assert shapes[0] == shapes[1] == shapes[2]


@pytest.mark.parametrize(
    ('coords', 'message'),
    [
        ([[0, 1, 2, 3], [0, 1, 2, 3]], 'distinct'),
        ([[0, 2**17, 0, 0]], 'from the origin'),
        ([[0, 2**32, 0, 0]], 'from the origin'),
        ([[0, 0.5, 0, 0]], 'integers'),
        ([[1, 2, 3]], 'integers'),
    ],
)
def test_refuses_bad_voxels(coords, message, target):
    with pytest.raises(InputError, match=message):
        build_pyramid(torch.tensor(coords, device=target[1]), backend=target[0])


def test_refuses_bad_capacities(triton_target):
    backend, device = triton_target
    with pytest.raises(InputError, match='room for 5'):
        build_pyramid(random_coords(9).to(device), backend=backend, capacity=lambda name, size: 5)
    with pytest.raises(InputError, match='Only the triton'):
        build_pyramid(random_coords(9), backend='torch', capacity=lambda name, size: 99)


def test_choice_of_backend(monkeypatch):
    assert select_backend('auto', 'cpu') == 'torch'
    with pytest.raises(InputError, match='Unknown'):
        select_backend('minkowski', 'cpu')
    monkeypatch.delenv('TRITON_INTERPRET', raising=False)
    monkeypatch.setattr(backends, '_installed', lambda library: library == 'triton')
    with pytest.raises(InputError, match='NVIDIA GPU'):
        select_backend('triton', 'cpu')
    with pytest.raises(InputError, match='pip install spconv'):
        select_backend('spconv', 'cpu')
