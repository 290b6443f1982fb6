import pytest
import timm
import torch
from safetensors.torch import save_file

from pdnet.engine.feature_cache import FeatureCache
from pdnet.errors import InputError
from pdnet.models.backbones.timm_branch import DetailDecoder, TimmEncoder


@pytest.mark.parametrize('name', ['test_vit', 'test_resnet', 'test_convnext'])
def test_any_kind_of_encoder_trains_with_every_weight_in_use(name):
    encoder = dict(type=TimmEncoder, name=name, pretrained=None, size=(64, 64), layers=(-3, -2))
    branch = DetailDecoder(encoder, channels=(8, 8, 4), detail_channels=4)
    steps = branch.run(torch.randn(2, 3, 44, 60))
    coarse = next(steps)
    fine = steps.send(coarse)
    with pytest.raises(StopIteration) as end:
        steps.send(fine)
    assert [x.shape[2:] for x in (coarse, fine, end.value.value)] == [(6, 8), (11, 15), (22, 30)]
    end.value.value.square().sum().backward()
    assert [name for name, weight in branch.named_parameters() if weight.grad is None] == []


def test_weights_load_at_another_image_size(tmp_path):
    source = timm.create_model('test_vit')
    save_file(source.state_dict(), path := str(tmp_path / 'vit.safetensors'))
    encoder = TimmEncoder('test_vit', path, size=(64, 48))
    encoder.init_weights()
    assert encoder.net.blocks[0].attn.qkv.weight.equal(source.blocks[0].attn.qkv.weight)
    with pytest.raises(InputError, match='do not fit'):
        TimmEncoder('test_resnet', path).init_weights()


def test_the_cache_encodes_each_image_once_for_each_encoder(tmp_path):
    encoder = TimmEncoder('test_vit', None, size=(32, 32), frozen=True).train()
    images, calls = torch.randn(2, 3, 20, 20), []
    expected = encoder(images)
    encoder.net.patch_embed.register_forward_hook(lambda *_: calls.append(1))
    for _ in range(2):
        encoder.cache = FeatureCache(tmp_path, encoder, torch.float32)
        torch.testing.assert_close(encoder(images), expected)
    assert len(calls) == 2
    encoder.net.norm.bias += 1
    encoder.cache = FeatureCache(tmp_path, encoder, torch.float32)
    torch.testing.assert_close(encoder(images), expected + 1)
