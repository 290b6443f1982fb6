"""Each of the paper's equations against a plain loop."""

import pytest
import torch
import torch.nn.functional as F
from mmseg.models.losses.lovasz_loss import lovasz_softmax_flat

from pdnet.geometry.pairs import Pairs
from pdnet.models.inputs import PerModality
from pdnet.models.losses.consistency import ConsistencyLoss
from pdnet.models.losses.segmentation import cross_entropy, lovasz_softmax
from pdnet.models.necks.dmf import DualModalFusion
from pdnet.models.necks.feature_fusion import MAX_SCORE, FeatureFusion
from pdnet.models.pseudo_labels import (
    optimise_pixel_labels,
    optimise_voxel_labels,
)
from pdnet.scenes import IGNORE

VOXELS, GRID, PIXELS = 30, (2, 6, 7), 84


@pytest.fixture(params=['plain', 'padded'])
def pairs(request):
    """Random pairs that leave some voxels and pixels out, and give others several."""
    torch.manual_seed(0)
    keys = (torch.randint(22, (40,)) * PIXELS + torch.randint(50, (40,))).unique()
    made = Pairs(keys // PIXELS, keys % PIXELS, torch.ones(len(keys)), VOXELS, GRID)
    return made.padded(lambda count: count + 100) if request.param == 'padded' else made


@pytest.fixture
def probs(pairs):
    return PerModality(*((2 * torch.randn(rows, 3)).softmax(1) for rows in (VOXELS, PIXELS)))


def listed(pairs):
    real = pairs.weight > 0
    return list(zip(pairs.voxel[real].tolist(), pairs.pixel[real].tolist(), strict=True))


def dmf_by_loop(module, own, other, links, heads):
    rows = []
    for row, feature in enumerate(own):
        key, value = module.key(feature).view(heads, -1), module.value(feature).view(heads, -1)
        attended = []
        for partner in (b for a, b in links if a == row):
            attention = (key * module.query(other[partner]).view(heads, -1)).sum(1).softmax(0)
            attended.append(sum(attention[head] * value[head] for head in range(heads)))
        mean = torch.stack(attended).mean(0) if attended else torch.zeros(value.shape[1])
        rows.append(module.merge(torch.cat([module.expand(mean), feature])))
    return module.norm(torch.stack(rows)).relu()


@pytest.mark.parametrize('heads', [3, 4, 5])
def test_equations_2_and_3(pairs, heads):
    neck = DualModalFusion(12, 17, heads)
    voxels, pixels = (
        torch.randn(size, requires_grad=True) for size in [(VOXELS, 12), (PIXELS, 17)]
    )
    links = listed(pairs)
    expected = (
        dmf_by_loop(neck.to_voxels, voxels, pixels, links, heads),
        dmf_by_loop(neck.to_pixels, pixels, voxels, [link[::-1] for link in links], heads),
    )
    fused = neck(voxels, pixels, pairs, None)
    torch.testing.assert_close(fused, expected, atol=1e-4, rtol=1e-4)
    weights = [torch.randn_like(each) for each in expected]
    gradients = (torch.autograd.grad(out, [voxels, pixels], weights) for out in (fused, expected))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_feature_fusion_is_a_softmax_over_a_voxels_pixels(pairs):
    neck = FeatureFusion(5, 7, width=4)
    voxels, pixels, module = torch.randn(VOXELS, 5), torch.randn(PIXELS, 7), neck.to_voxels
    messages = []
    for row in range(VOXELS):
        seen = pixels[[pixel for voxel, pixel in listed(pairs) if voxel == row]]
        scores = MAX_SCORE * (module.key(seen) * module.query(voxels[row])).mean(1).tanh()
        messages.append(scores.softmax(0) @ module.value(seen))
    merged = module.merge(torch.cat([voxels, torch.stack(messages)], 1))
    expected = (module.norm(merged) + voxels).relu()
    torch.testing.assert_close(neck(voxels, pixels, pairs, None)[0], expected)


def test_equation_4(pairs, probs):
    distances = [(probs.voxels[v] - probs.pixels[p]).norm() ** 2 for v, p in listed(pairs)]
    loss = ConsistencyLoss(5.0)(PerModality(probs.voxels.log(), probs.pixels.log()), pairs)
    torch.testing.assert_close(loss, 5 * sum(distances) / len(distances))


@pytest.mark.parametrize('keep_unpaired', [False, True])
def test_equation_5(pairs, probs, keep_unpaired):
    expected, cases = [], set()
    for voxel, own in enumerate(probs.voxels):
        seen = [probs.pixels[p] for v, p in listed(pairs) if v == voxel]
        agreed, sure = (
            bool(seen) and bool(sum(seen).argmax() == own.argmax()),
            own.max().item() > 0.8,
        )
        kept = agreed or (sure and (seen or keep_unpaired))
        expected.append(own.argmax().item() if kept else IGNORE)
        cases.add((bool(seen), agreed, sure))
    assert cases >= {(True, True, False), (True, False, True), (False, False, True)}
    assert optimise_voxel_labels(probs, pairs, 0.8, keep_unpaired).tolist() == expected


def test_equation_6(pairs, probs):
    projected = {}
    for pixel in {p for _, p in listed(pairs)}:
        voxels = [v for v, p in listed(pairs) if p == pixel]
        projected[pixel // 42, pixel % 42 // 7, pixel % 7] = probs.voxels[voxels].mean(0)
    expected = []
    for pixel, own in enumerate(probs.pixels):
        view, row, column = place = pixel // 42, pixel % 42 // 7, pixel % 7
        window = [(view, row + y, column + x) for y in (-1, 0, 1) for x in (-1, 0, 1)]
        near = [
            projected[at] for at in ([place] if place in projected else window) if at in projected
        ]
        agreed = near and torch.stack(near).mean(0).argmax() == own.argmax()
        expected.append(own.argmax().item() if agreed or own.max() > 0.8 else IGNORE)
    assert optimise_pixel_labels(probs, pairs, 0.8, window=3).tolist() == expected


def test_losses_against_labels_match_their_references(probs):
    labels = torch.tensor([0, 0, 1, IGNORE] * 21)
    log_probs, valid = probs.pixels.log(), labels != IGNORE
    plain = F.nll_loss(log_probs, labels, ignore_index=IGNORE)
    torch.testing.assert_close(cross_entropy(log_probs, labels), plain)
    weights = (torch.tensor([2 / 3, 1 / 3, 0]) + 0.01) ** -0.5
    balanced = F.nll_loss(log_probs, labels, weights, ignore_index=IGNORE)
    torch.testing.assert_close(cross_entropy(log_probs, labels, 0.5), balanced)
    lovasz = lovasz_softmax_flat(probs.pixels[valid], labels[valid])
    torch.testing.assert_close(lovasz_softmax(probs.pixels, labels), lovasz)
