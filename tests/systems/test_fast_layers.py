"""Each faster layer against the library's own: outputs, gradients and statistics."""

import copy
import importlib.util
from functools import partial

import pytest
import torch
from torch import nn

from systems.parts.convolutions import fast_convolutions


def outcome(layer, forward, image):
    image = image.clone().requires_grad_()
    out = forward(image)
    above = torch.randn(out.shape, generator=torch.Generator().manual_seed(1)).bfloat16().to(out)
    gradients = torch.autograd.grad(out, [image, *layer.parameters()], above)
    return [tensor.cpu().double() for tensor in (out, *gradients, *layer.buffers())]


def assert_alike(theirs, image):
    ours = fast_convolutions(copy.deepcopy(theirs))
    assert "forward" in vars(ours)
    found, expected = (outcome(layer, layer, image) for layer in (ours, theirs))
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1.3e-6)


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


@pytest.mark.parametrize("act", [nn.Identity, nn.SiLU, nn.ReLU6])
@pytest.mark.parametrize("shape", [(2, 16, 2, 2), (3, 40, 7, 9), (5, 96, 6, 11)])
def test_the_gpus_batch_norm(need, monkeypatch, act, shape):
    """Without a GPU, Triton's interpreter runs the kernels."""
    from timm.layers import BatchNormAct2d

    need(importlib.util.find_spec("triton"), "Triton")
    from systems.parts import gpu_norm

    monkeypatch.setattr(gpu_norm, "_PROGRAMS", 6)  # so that each takes several tiles
    torch.manual_seed(0)
    theirs = BatchNormAct2d(shape[1], eps=1e-3, act_layer=act)
    for weights in theirs.parameters():
        nn.init.normal_(weights, std=3)
    on_gpu = torch.cuda.is_available()
    for dtype, error in [(torch.float32, 1e-4), (torch.bfloat16, 1e-2)][: 1 + on_gpu]:
        image = (100 + 5 * torch.randn(shape)).to(dtype)
        ours = copy.deepcopy(theirs).to("cuda" if on_gpu else "cpu")
        exact = copy.deepcopy(theirs).double()
        forward = partial(gpu_norm.norm_and_act, norm=ours)
        found = outcome(ours, forward, image.to(ours.weight.device))
        expected = outcome(exact, exact, image.double())
        torch.testing.assert_close(found, expected, atol=error, rtol=error)
