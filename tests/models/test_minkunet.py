import copy

import pytest
import torch
from mmdet3d.registry import MODELS
from torch.nn import functional as F

from pdnet.errors import InputError
from pdnet.models.backbones.minkunet import MinkUNet
from tests.sparse.helpers import assert_near, dense_kernel, from_dense, random_coords, to_dense

SMALL = dict(stem_channels=4, channels=(6, 8, 6, 5), blocks=(1, 1, 2, 1), fusion_sites=())


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def dense_unet(net, features, coords):
    """The same network on dense grids, from conv3d and the modules' own BatchNorm."""
    places = [torch.cat([coords[:, :1], coords[:, 1:] >> i], 1).unique(dim=0) for i in range(3)]

    def norm(module, grid, i):
        return to_dense(module(from_dense(grid, places[i])), places[i], 16 >> i)

    def conv(layer, grid):
        return F.conv3d(grid, dense_kernel(layer.weight), padding=layer.kernel_size // 2)

    def refine(stage, x, i):
        for block in stage.blocks:
            y = norm(block.norm1, conv(block.conv1, x), i).relu()
            if block.shortcut is not None:
                x = norm(block.shortcut_norm, conv(block.shortcut, x), i)
            x = (norm(block.norm2, conv(block.conv2, y), i) + x).relu()
        return x

    skips = [norm(net.stem_norm, conv(net.stem, to_dense(features, coords, 16)), 0).relu()]
    for i, stage in enumerate(net.encoder, 1):
        x = F.conv3d(skips[-1], dense_kernel(stage.conv.weight), stride=2)
        skips.append(refine(stage, norm(stage.norm, x, i).relu(), i))
    x = skips[2]
    for i, stage in zip((1, 0), net.decoder, strict=True):
        x = F.conv_transpose3d(x, dense_kernel(stage.conv.weight).transpose(0, 1), stride=2)
        x = refine(stage, torch.cat([norm(stage.norm, x, i).relu(), skips[i]], 1), i)
    return from_dense(x, coords)


@pytest.mark.parametrize('training', [True, False])
def test_matches_a_dense_unet(training):
    coords, features = random_coords(300), torch.randn(300, 3).double()
    net = MinkUNet(**SMALL).double().train(training)
    twin, grad = copy.deepcopy(net), torch.randn(300, 5).double()

    out, expected = net(features, coords), dense_unet(twin, features, coords.long())
    out.backward(grad)
    expected.backward(grad)

    assert_near(out, expected, 1e-10)
    for ours, theirs in zip(net.parameters(), twin.parameters(), strict=True):
        assert_near(ours.grad, theirs.grad, 1e-8)
    for ours, theirs in zip(net.buffers(), twin.buffers(), strict=True):
        assert_near(ours, theirs, 1e-10)


def test_defaults_are_minkunet18a():
    net = MODELS.build(dict(type='PDMinkUNet'))
    assert net.sites == [(4, 256), (3, 128), (2, 128), (1, 96)]
    assert net.out_channels == 96
    inputs = [stage.blocks[0].conv1.in_channels for stage in [*net.encoder, *net.decoder]]
    assert inputs == [32, 32, 64, 128, 256, 192, 128, 128]


def test_run_pauses_at_the_sites_in_order():
    net = MinkUNet(**SMALL | dict(fusion_sites=('dec0', 'up1', 'enc0', 'enc2')))
    pyramid = net.build_pyramid(random_coords(200))
    assert net.sites == [(0, 4), (2, 8), (1, 6), (0, 5)]
    steps = net.run(torch.randn(200, 3), pyramid)
    sent = None
    for level, width in net.sites:
        x = steps.send(sent)
        assert x.shape == (pyramid.levels[level].rows, width)
        sent = x + 1
    with pytest.raises(StopIteration) as stop:
        steps.send(sent)
    assert stop.value.value is sent


def test_a_scene_does_not_depend_on_its_batch():
    net = MinkUNet(**SMALL).eval()
    coords, features = random_coords(300), torch.randn(300, 3)
    first = coords[:, 0] == 0
    assert_near(net(features, coords)[first], net(features[first], coords[first]), 1e-5)


def test_threads_give_right_and_repeatable_gradients():
    net = MinkUNet(**SMALL)
    coords, features = random_coords(5000, (21, 21, 21)), torch.randn(5000, 3)
    before, grads = torch.get_num_threads(), []
    try:
        for threads in (1, 2, 2):
            torch.set_num_threads(threads)
            grads += torch.autograd.grad(net(features, coords).square().sum(), net.stem.weight)
    finally:
        torch.set_num_threads(before)
    assert_near(grads[1], grads[0], 1e-2)
    assert torch.equal(grads[1], grads[2])


def test_both_of_mmdet3ds_column_orders():
    coords, features = random_coords(200), torch.randn(200, 3)
    coords = coords[coords[:, 0].argsort()] + torch.tensor([0, 5, 5, 5])
    first, last = MinkUNet(**SMALL), MinkUNet(**SMALL, batch_first=False)
    last.load_state_dict(first.state_dict())
    assert torch.equal(first(features, coords), last(features, coords.roll(-1, 1)))
    with pytest.raises(InputError, match='batch_first'):
        first(features, coords.roll(-1, 1))
    with pytest.raises(InputError, match='batch_first'):
        last(features, coords)


@pytest.mark.parametrize(
    'settings', [dict(fusion_sites=['enc5']), dict(blocks=(1, 1)), dict(stem_kernel=4)], ids=str
)
def test_refuses_bad_settings(settings):
    with pytest.raises(InputError):
        MinkUNet(**settings)
