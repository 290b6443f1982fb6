import pytest
import torch
import torch.nn.functional as F

from pdnet.errors import InputError
from pdnet.geometry.voxels import voxelize
from pdnet.models.backbones.spvcnn import SPVCNNEncoder
from pdnet.models.inputs import Points


def mean_by(values, cells):
    """For each row, the mean of the rows with the same cell."""
    same = (cells[:, None] == cells).all(2).to(values.dtype)
    return same @ values / same.sum(1, keepdim=True)


def convolve(conv, x, cells):
    """A dense convolution over a grid that holds each point's features at its cell."""
    grid = x.new_zeros(*(cells.amax(0) + 1), x.shape[1])
    shares = x / (cells[:, None] == cells).all(2).sum(1, keepdim=True)
    grid = grid.index_put(cells.unbind(1), shares, accumulate=True)
    kernel = conv.weight.permute(2, 1, 0).unflatten(2, (conv.kernel_size,) * 3)
    return F.conv3d(grid.movedim(4, 1), kernel, padding='same').movedim(1, 4)[cells.unbind(1)]


def point_by_point(net, features, coords, strides):
    """The network with one row a point throughout."""

    def act(x):
        return F.leaky_relu(x, 0.1)

    x, outputs = net.stem(features), []
    for stage, stride in zip(net.stages, strides, strict=True):
        cells, coarse = (coords // torch.tensor([1, s, s, s]) for s in (stride, 2 * stride))
        voxels = x = mean_by(x, cells)
        for block in stage.blocks:
            y = act(block.norm1(convolve(block.conv1, voxels, cells)))
            skip = block.shortcut_norm(convolve(block.shortcut, voxels, cells))
            voxels = act(block.norm2(convolve(block.conv2, y, cells)) + skip)
        branch, around = stage.points, mean_by(x + voxels, coarse)
        for linear, norm in zip(branch.hidden, branch.norms, strict=True):
            around = norm(act(linear(around)))
        both = [act(branch.own(x + voxels)), act(branch.widen(around))]
        outputs.append(branch.merge(torch.cat(both, dim=1)))
        x = voxels + outputs[-1]
    return torch.cat(outputs, dim=1)


@pytest.mark.parametrize('strides', [(1,), (1, 2, 4), (1, 1, 2, 2)])
def test_it_equals_the_network_run_point_by_point(strides):
    torch.manual_seed(0)
    features, scene = torch.randn(300, 5), torch.arange(300) // 150
    voxels = voxelize(torch.rand(300, 3) ** 3, scene, 1 / 8)  # from one to dozens of points each
    net = SPVCNNEncoder(5, 6, strides, 'torch').eval()
    points = Points.padded(features, voxels.index, 330)
    ours = net(points, net.build_pyramid(voxels.coords))[voxels.index]
    theirs = point_by_point(net, features, voxels.coords[voxels.index].long(), strides)
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-5)
    gradients = (torch.autograd.grad(x.square().mean(), net.parameters()) for x in (ours, theirs))
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize('strides', [(), (2, 4), (1, 4), (1, 2, 1)])
def test_strides_that_skip_a_level_are_refused(strides):
    with pytest.raises(InputError, match='double or repeat'):
        SPVCNNEncoder(4, strides=strides)
