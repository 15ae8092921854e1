"""The same convolutional networks, in less time and memory."""

import copy
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import pairwise
from typing import Any, TypeVar, cast

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.utils import fuse_conv_bn_eval
from torch.utils.checkpoint import checkpoint

from bench import plain_only, release_freed_memory

KEPT_BYTES = 4 * 2**30  # the gaps between tensors of half a gigabyte take as much as they do
M = TypeVar("M", bound=nn.Module)


def fast_convolutions(model: M) -> M:
    """The same network, in the channels-last layout and with faster depthwise layers."""
    for layer in model.modules():
        if type(layer) is nn.Conv2d and layer.groups > 1 and not plain_only():
            layer.__class__ = _Depthwise
        elif type(layer).__name__ == "Conv2dSame" and not plain_only():
            layer.__class__ = _Same
    return cast(Any, model).to(memory_format=layout())


def through(blocks: Iterable[nn.Module], values: Tensor, large: bool) -> Tensor:
    """The blocks in turn. For a `large` batch on a CPU, what a block computes inside is not kept
    for the backward pass but computed again, which takes a third of the memory."""
    for block in blocks:
        if large and values.is_cpu and torch.is_grad_enabled():
            release_freed_memory(KEPT_BYTES)
            contexts = partial(lambda block: (nullcontext(), _computed_again(block)), block)
            values = checkpoint(block, values, use_reentrant=False, context_fn=contexts)
        else:
            values = block(values)
    return values


def folded(network: M) -> M:
    """A copy for scoring, with each block's batch norms folded into its convolutions."""
    network = copy.deepcopy(network).eval()
    for block in network.modules():
        for (name, first), (after, norm) in pairwise(list(block.named_children())):
            if isinstance(first, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                act = getattr(norm, "act", nn.Identity())  # timm's norms hold one
                setattr(block, name, _Fused(fuse_conv_bn_eval(first, norm), act))
                setattr(block, after, nn.Identity())
    return fast_convolutions(network)


class _Fused(nn.Sequential):
    """A convolution and its activation. oneDNN does both in one pass, on weights packed once."""

    packed: Tensor | None = None

    def forward(self, image: Tensor) -> Tensor:
        layer: Any = self[0]
        fusible = image.is_cpu and torch.backends.mkldnn.is_available()
        act = {nn.ReLU6: ("hardtanh", [0, 6]), nn.Identity: ("none", [])}.get(type(self[1]))
        if not (fusible and act) or torch.is_grad_enabled() or plain_only():
            return super().forward(image)
        ops, geometry = (
            torch.ops.mkldnn,
            (layer.padding, layer.stride, layer.dilation, layer.groups),
        )
        if self.packed is None:
            self.packed = ops._reorder_convolution_weight(layer.weight, *geometry, image.shape)
        return ops._convolution_pointwise(image, self.packed, layer.bias, *geometry, *act, "")


class _Depthwise(nn.Conv2d):
    """On a map smaller than its kernel, oneDNN's backward pass is three times as fast unpadded."""

    def forward(self, image: Tensor) -> Tensor:
        if not (
            image.is_cpu and torch.is_grad_enabled() and min(image.shape[2:]) < self.kernel_size[0]
        ):
            return super().forward(image)
        padded = nn.functional.pad(image, self._reversed_padding_repeated_twice)
        return nn.functional.conv2d(
            padded, self.weight, self.bias, self.stride, 0, self.dilation, self.groups
        )


class _Same(nn.Conv2d):
    """timm's TensorFlow padding, which is one more after than before, without its padded copy."""

    def forward(self, image: Tensor) -> Tensor:
        pads, kept = [], []
        geometry = zip(image.shape[2:], self.kernel_size, self.stride, self.dilation, strict=True)
        for size, kernel, stride, dilation in geometry:
            count = -(-size // stride)
            before, odd = divmod(
                max(0, (count - 1) * stride + (kernel - 1) * dilation + 1 - size), 2
            )
            pads.append(before + odd * stride)  # a whole stride more gives one output to drop
            kept.append(slice(odd, odd + count))
        out = nn.functional.conv2d(
            image, self.weight, self.bias, self.stride, pads, self.dilation, self.groups
        )
        return out[:, :, kept[0], kept[1]].contiguous(memory_format=layout())


def layout() -> torch.memory_format:
    return torch.contiguous_format if plain_only() else torch.channels_last


@contextmanager
def _computed_again(block: nn.Module) -> Iterator[None]:
    """Batch norm's statistics have had their update."""
    release_freed_memory(KEPT_BYTES)
    norms = {layer: layer.momentum for layer in block.modules() if isinstance(layer, _BatchNorm)}
    for layer in norms:
        layer.momentum = 0.0
    try:
        yield
    finally:
        for layer, momentum in norms.items():
            layer.momentum = momentum
