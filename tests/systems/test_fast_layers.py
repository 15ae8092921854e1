"""Each faster layer against the library's own: outputs and gradients."""

import copy

import pytest
import torch
from torch import nn

from systems.parts.convolutions import fast_convolutions


def outcome(layer, image):
    image = image.clone().requires_grad_()
    out = layer(image)
    above = torch.randn(out.shape, generator=torch.Generator().manual_seed(1))
    gradients = torch.autograd.grad(out, [image, *layer.parameters()], above)
    return [out, *gradients]


def assert_alike(theirs, image):
    ours = fast_convolutions(copy.deepcopy(theirs))
    assert "forward" in vars(ours)
    found, expected = (outcome(layer, image) for layer in (ours, theirs))
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("kernel", [3, 5])
@pytest.mark.parametrize("size", [(8, 8), (7, 10), (1, 2), (9, 3)])
def test_convolutions(kernel, size):
    from timm.layers import Conv2dSame

    torch.manual_seed(0)
    assert_alike(Conv2dSame(4, 4, kernel, stride=2, groups=4), torch.randn(2, 4, *size))
    assert_alike(nn.Conv2d(4, 4, kernel, padding=kernel // 2, groups=4), torch.randn(2, 4, *size))


def test_squeeze_and_excitation():
    from timm.models._efficientnet_blocks import SqueezeExcite

    torch.manual_seed(0)
    assert_alike(SqueezeExcite(12, act_layer=nn.SiLU), torch.randn(3, 12, 4, 5))
