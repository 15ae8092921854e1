"""What networks share: MobileNetV2, Keras's initial weights, and running large batches."""

import copy
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import chain, groupby, islice, pairwise
from typing import Any, TypeVar, cast

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.utils import fuse_conv_bn_eval
from torch.utils.checkpoint import checkpoint

from bench import Clips, Padding, progress, windows
from systems.parts.steps import keep_freed_memory, plain_only

M = TypeVar("M", bound=nn.Module)


class MobileNet(nn.Module):
    """Keras's MobileNetV2 of width 0.5: (windows, frames, bands) in dB to (windows, outputs)."""

    centre: Tensor
    spread: Tensor

    def __init__(self, outputs: int, momentum: float = 0.001) -> None:
        super().__init__()
        import timm

        body: Any = timm.create_model(
            "mobilenetv2_050", num_classes=0, bn_eps=1e-3, bn_momentum=momentum
        )
        self.register_buffer("centre", torch.zeros(128))
        self.register_buffer("spread", torch.ones(128))
        self.stem = body.conv_stem
        blocks = [block for stage in body.blocks for block in stage]
        self.blocks = nn.ModuleList([body.bn1, *blocks, body.conv_head, body.bn2])
        self.head = nn.Linear(body.num_features, outputs)
        fast_convolutions(keras_start(self))

    def forward(self, windows: Tensor) -> Tensor:
        # Keras pads a strided convolution after the image, torch before it: on the mirrored image
        # they are one network. And three copies of a channel are one, under the summed kernel.
        image = ((windows - self.centre) / self.spread).flip(1, 2).unsqueeze(1)
        kernel = self.stem.weight.sum(dim=1, keepdim=True)
        image = nn.functional.conv2d(image, kernel, stride=2, padding=1)
        image = image.contiguous(memory_format=_layout())
        return self.head(through(self.blocks, image, len(windows) > 400).mean(dim=(2, 3)))


def keras_start(model: M) -> M:
    """Glorot-uniform weights and zero biases."""
    for layer in model.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d):
            nn.init.xavier_uniform_(layer.weight)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
    return model


def fast_convolutions(model: M) -> M:
    """The same network, in the channels-last layout and with faster depthwise layers."""
    for layer in model.modules():
        if type(layer) is nn.Conv2d and layer.groups > 1 and not plain_only():
            layer.__class__ = _Depthwise
    return cast(Any, model).to(memory_format=_layout())


def through(blocks: Iterable[nn.Module], values: Tensor, large: bool) -> Tensor:
    """The blocks in turn. For a `large` batch on a CPU, what a block computes inside is not kept
    for the backward pass but computed again, which takes a third of the memory."""
    for block in blocks:
        if large and values.is_cpu and torch.is_grad_enabled():
            contexts = partial(lambda block: (nullcontext(), _statistics_held(block)), block)
            values = checkpoint(block, values, use_reentrant=False, context_fn=contexts)
        else:
            values = block(values)
    return values


@torch.no_grad()
def in_batches(
    network: Callable[[Tensor], Tensor], rows: Iterable[Tensor], size: int = 32
) -> Tensor:
    """The network's output for each row. Rows may differ in length, and may come from an iterator.

    `size` is the number that a CPU's cache holds; a GPU takes more at a time.
    """
    keep_freed_memory()
    outputs = []
    for (_, on_cpu), alike in groupby(rows, key=lambda row: (row.shape, row.is_cpu)):
        while some := list(islice(alike, size if on_cpu else 32 * size)):
            outputs.append(network(torch.stack(some)))
    return torch.cat(outputs)


def per_window(
    network: Callable[[Tensor], Tensor], clips: Clips, length: int, hop: int, padding: Padding
) -> Iterator[Tensor]:
    """For each clip, the network's outputs on all its log-mel windows, on the CPU."""
    update, done = progress("scoring", len(clips)), 0
    for some in clips.batches(64):
        each = [windows(mel, length, hop) for mel in some.log_mel(padding=padding)]
        outputs = in_batches(network, chain.from_iterable(each)).cpu()
        update(done := done + len(some))
        yield from outputs.split([len(group) for group in each])


def folded(network: M) -> M:
    """A copy for scoring, with each block's batch norms folded into its convolutions."""
    network = copy.deepcopy(network).eval()
    for block in network.modules():
        for (name, first), (after, norm) in pairwise(list(block.named_children())):
            if isinstance(first, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(block, name, fuse_conv_bn_eval(first, norm))
                setattr(block, after, getattr(norm, "act", nn.Identity()))  # timm's hold one
    return fast_convolutions(network)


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


def _layout() -> torch.memory_format:
    return torch.contiguous_format if plain_only() else torch.channels_last


@contextmanager
def _statistics_held(block: nn.Module) -> Iterator[None]:
    norms = {layer: layer.momentum for layer in block.modules() if isinstance(layer, _BatchNorm)}
    for layer in norms:
        layer.momentum = 0.0
    try:
        yield
    finally:
        for layer, momentum in norms.items():
            layer.momentum = momentum
