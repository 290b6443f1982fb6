"""Each private call does what we use it for, in a version that the requirements admit."""

from importlib.metadata import version
from pathlib import Path

import pytest
import timm
import torch
from packaging.requirements import Requirement

from pdnet.compat.openmmlab import parse_option
from pdnet.compat.plyfile import parse_header
from pdnet.compat.timm import choose_attention, first_tokens
from pdnet.compat.torch import copy_all, lerp_all, share_empty


@pytest.mark.parametrize('library', ['mmengine', 'plyfile', 'spconv', 'timm', 'torch'])
def test_a_library_whose_private_parts_we_use_is_bounded(library):
    pytest.importorskip(library)
    files = (Path(__file__).parents[1] / 'requirements').glob('[rs]*.txt')
    lines = [line for file in files for line in file.read_text().splitlines() if line[0] != '#']
    (bound,) = [
        each.specifier
        for each in map(Requirement, lines)
        if each.name.partition('-cu')[0] == library and each.marker is None
    ]
    assert {each.operator for each in bound} in ({'=='}, {'>=', '<'})
    assert bound.contains(version(library), prereleases=True)


def test_a_ply_header_is_parsed_without_its_data():
    header = b'ply\nformat ascii 1.0\nelement vertex 9\nproperty short x\nend_header\n'
    (vertices,) = parse_header(header).elements
    assert (vertices.count, vertices.dtype()) == (9, [('x', 'i2')])


def test_first_tokens_are_what_the_first_block_gets():
    vit, images, seen = timm.create_model('test_vit').eval(), torch.rand(1, 3, 160, 160), []
    vit.blocks[0].register_forward_pre_hook(lambda block, inputs: seen.append(inputs[0]))
    vit(images)
    assert torch.equal(first_tokens(vit, vit.patch_embed(images)), seen[0])


def test_lists_of_tensors_move_together():
    own, other = [torch.zeros(2), torch.ones(1)], [torch.full((2,), 4.0), torch.full((1,), 5.0)]
    lerp_all(own, other, 0.25)
    assert [each.tolist() for each in own] == [[1, 1], [2]]
    copy_all(own, other)
    assert [each.tolist() for each in own] == [[4, 4], [5]]


def test_a_shared_tensor_keeps_its_shape():
    tensor = share_empty(torch.empty(5, 3, dtype=torch.int16))
    assert (tensor.is_shared(), tensor.shape, tensor.dtype) == (True, (5, 3), torch.int16)


def test_an_option_is_parsed_as_on_the_command_line():
    assert parse_option('[(1,2.5),None,a]') == [(1, 2.5), None, 'a']


def test_attention_by_head_is_timms_own(monkeypatch):
    monkeypatch.setattr('pdnet.compat.timm.cpu_has_bfloat16', lambda: True)
    torch.manual_seed(0)
    module = timm.layers.Attention(24, 3, qk_norm=True, norm_layer=torch.nn.LayerNorm).eval()
    x, mask = torch.randn(2, 7, 24), torch.randn(7, 7)
    expected = module(x), module(x, attn_mask=mask)
    choose_attention(module, x.device)
    assert 'forward' in vars(module)
    torch.testing.assert_close((module(x), module(x, attn_mask=mask)), expected)
