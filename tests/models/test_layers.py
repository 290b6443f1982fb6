import pytest
import torch

from pdnet.models.layers import resize, resize_by_products


@pytest.mark.parametrize('align_corners', [False, True])
def test_resizing_by_products_is_bilinear(align_corners):
    x = torch.randn(2, 3, 5, 7)
    expected = resize(x, (11, 20), align_corners)
    torch.testing.assert_close(resize_by_products(x, (11, 20), align_corners), expected)
