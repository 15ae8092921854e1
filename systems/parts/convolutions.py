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
from systems.parts.fast_layers import layout, speed_up

KEPT_BYTES = 4 * 2**30  # the gaps between tensors of half a gigabyte take as much as they do
M = TypeVar("M", bound=nn.Module)


def fast_convolutions(model: M) -> M:
    """The same network, in the channels-last layout and with faster layers."""
    if not plain_only():
        for layer in model.modules():
            speed_up(layer)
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
