"""Faster forms of torch's and timm's layers, with the same weights and the same results."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, linear, pad

from bench import plain_only


def speed_up(layer: nn.Module) -> None:
    """Give the layer a faster forward pass, if there is one for its kind."""
    kind = type(layer)
    if kind is nn.Conv2d and layer.groups != 1:
        layer.forward = partial(_depthwise, layer)
    elif kind.__module__.startswith("timm.") and kind.__name__ in _FOR_TIMM:
        layer.forward = partial(_FOR_TIMM[kind.__name__], layer)


def layout() -> torch.memory_format:
    return torch.contiguous_format if plain_only() else torch.channels_last


def _depthwise(layer: Any, image: Tensor) -> Tensor:
    """On a map smaller than its kernel, oneDNN's backward pass is three times as fast unpadded."""
    small = min(image.shape[2:]) < layer.kernel_size[0]
    if not (small and image.is_cpu and torch.is_grad_enabled()):
        return type(layer).forward(layer, image)
    padded = pad(image, layer._reversed_padding_repeated_twice)
    return conv2d(padded, layer.weight, layer.bias, layer.stride, 0, layer.dilation, layer.groups)


def _same(layer: Any, image: Tensor) -> Tensor:
    """TensorFlow's padding, which is one more after than before, without its padded copy."""
    pads, kept = [], []
    geometry = zip(image.shape[2:], layer.kernel_size, layer.stride, layer.dilation, strict=True)
    for size, kernel, stride, dilation in geometry:
        count = -(-size // stride)
        before, odd = divmod(max(0, (count - 1) * stride + (kernel - 1) * dilation + 1 - size), 2)
        pads.append(before + odd * stride)  # a whole stride more gives one output to drop
        kept.append(slice(odd, odd + count))
    out = conv2d(image, layer.weight, layer.bias, layer.stride, pads, layer.dilation, layer.groups)
    return out[:, :, kept[0], kept[1]].contiguous(memory_format=layout())


def channel_means(image: Tensor) -> Tensor:
    """A sum's gradient is a view. A mean's is a whole image, and in the wrong layout."""
    return image.sum(dim=(2, 3), dtype=image.dtype) / image.shape[2:].numel()


def _excitation(layer: Any, image: Tensor) -> Tensor:
    down, up = layer.conv_reduce, layer.conv_expand
    narrow = layer.act1(linear(channel_means(image), down.weight.flatten(1), down.bias))
    return image * layer.gate(linear(narrow, up.weight.flatten(1), up.bias))[..., None, None]


_FOR_TIMM = {"Conv2dSame": _same, "SqueezeExcite": _excitation}
