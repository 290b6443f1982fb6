"""Every kind of layer in one small U-Net, on each backend against the torch backend."""

import copy

import pytest
import torch
from torch import nn

from pdnet import sparse
from pdnet.tree import map_tensors, tensors_of
from tests.sparse.helpers import assert_near, random_coords


class Stack(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.down = sparse.SubmanifoldConv(3, 4, 5), sparse.StridedConv(4, 6)
        self.conv, self.shortcut = sparse.SubmanifoldConv(6, 8), sparse.SubmanifoldConv(6, 8, 1)
        self.up = sparse.TransposedConv(8, 4)
        self.norms = nn.ModuleList(nn.BatchNorm1d(width) for width in (4, 6, 8, 4))

    def forward(self, x, grad, pyramid):
        """The output, then every weight's gradient."""
        fine, coarse = pyramid.levels
        skip = sparse.batch_norm_act(self.stem(x, fine), self.norms[0], fine)
        x = sparse.batch_norm_act(self.down(skip, fine), self.norms[1], coarse)
        x = sparse.batch_norm_act(
            self.conv(x, coarse), self.norms[2], coarse, self.shortcut(x, coarse)
        )
        x = sparse.batch_norm_act(self.up(x, coarse, fine), self.norms[3], fine, skip)
        return x.detach(), *torch.autograd.grad(x, list(self.parameters()), grad)


def check_against_reference(results, reference, x, grad, coords):
    rows = len(coords)
    out, *gradients = reference(x[:rows].cpu(), grad[:rows].cpu(), sparse.build_pyramid(coords, 2))
    assert_near(results[0][:rows], out, 1e-4)
    for ours, expected in zip(results[1:], gradients, strict=True):
        assert_near(ours, expected, 1e-3)


@pytest.mark.parametrize('training', [True, False])
def test_matches_the_reference(training, target):
    backend, device = target
    coords, reference = random_coords(70, (5, 5, 5)), Stack().train(training)
    capacity = (lambda name, size: size + 9) if backend == 'triton' else None
    pyramid = sparse.build_pyramid(coords.to(device), 2, 5, backend, capacity)
    x, grad = (torch.randn(pyramid.levels[0].rows, width, device=device) for width in (3, 4))
    results = copy.deepcopy(reference).to(device)(x, grad, pyramid)
    check_against_reference(results, reference, x, grad, coords)


@pytest.mark.gpu
def test_a_cuda_graph_replays_on_other_voxels():
    def pyramid_of(coords):
        return sparse.build_pyramid(coords.cuda(), 2, 5, 'triton', lambda name, size: 1000)

    torch.manual_seed(0)
    reference = Stack()
    net = copy.deepcopy(reference).cuda()
    x, grad = torch.randn(1000, 3).cuda(), torch.randn(1000, 4).cuda()
    static = map_tensors(torch.clone, pyramid_of(random_coords(300)))
    net(x, grad, static)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):  # fails if any layer waits for the device
        results = net(x, grad, static)

    for coords in (random_coords(900, seed=1), random_coords(50, seed=2)):
        for buffer, tensor in zip(tensors_of(static), tensors_of(pyramid_of(coords)), strict=True):
            buffer.copy_(tensor)
        graph.replay()
        check_against_reference(results, reference, x, grad, coords)


@pytest.mark.parametrize('target', [('spconv', 'cpu')], indirect=True, ids=['spconv-cpu'])
def test_spconv_is_right_on_several_threads(target):
    coords, reference = random_coords(8000, (31, 31, 11)), Stack()
    x, grad = torch.randn(8000, 3), torch.randn(8000, 4)
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        results = copy.deepcopy(reference)(x, grad, sparse.build_pyramid(coords, 2, 5, 'spconv'))
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(threads)
    check_against_reference(results, reference, x, grad, coords)
