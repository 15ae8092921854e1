"""Batch norm and its activation for training on a GPU, as Triton kernels.

Torch's own take thirteen passes over the activations, forward and back, and these take eight.
Compiling the network would fuse them too, but costs minutes for each shape.

A channels-last image is a matrix of `rows` by `width` channels. A program takes 32 channels, and
a share of their rows. Each writes its own partial sums, since atomic adds would not repeat exactly.
"""

from typing import Any, TypeAlias

import torch
import triton
import triton.language as tl
from torch import Tensor, nn

T: TypeAlias = tl.tensor  # in a kernel: a pointer, a number or a block of them
ACTIVATIONS = {nn.Identity: "none", nn.SiLU: "silu", nn.ReLU6: "relu6"}
_TILE, _CHANNELS, _PROGRAMS = tl.constexpr(64), tl.constexpr(32), 2048
_kernel = triton.jit(do_not_specialize=["rows"])


def norm_and_act(image: Tensor, norm: Any) -> Tensor:
    """What one of timm's BatchNormAct2d does to `image` in training."""
    norm.num_batches_tracked.add_(1)
    return _NormAndAct.apply(image, norm.weight, norm.bias, norm)


class _NormAndAct(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, image: Tensor, weight: Tensor, bias: Tensor, norm: Any) -> Tensor:
        image = image.contiguous(memory_format=torch.channels_last)
        sizes, grid, partial = _plan(image)
        out, statistics = torch.empty_like(image), torch.empty_like(partial[0])
        context.act = ACTIVATIONS[type(norm.act)]
        _moments[grid](image, partial, *sizes)
        running = (norm.running_mean, norm.running_var, norm.momentum, norm.eps)
        learned = (statistics, weight, bias)
        _normalise[grid](image, out, partial.sum(dim=0), *learned, *running, *sizes, context.act)
        context.save_for_backward(image, *learned)
        return out

    @staticmethod
    def backward(context: Any, above: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        image, *learned = context.saved_tensors
        above = above.contiguous(memory_format=torch.channels_last)
        (sizes, grid, partial), out = _plan(image), torch.empty_like(image)
        _backward[grid](image, above, partial, None, *learned, *sizes, context.act)
        sums = partial.sum(dim=0)
        _backward[grid](image, above, sums, out, *learned, *sizes, context.act)
        return out, sums[1], sums[0], None


def _plan(image: Tensor) -> tuple[tuple[int, int], tuple[int, int], Tensor]:
    """The matrix's size, the grid of programs, and room for two partial sums from each."""
    width = image.shape[1]
    rows, across = image.numel() // width, triton.cdiv(width, _CHANNELS.value)
    down = min(triton.cdiv(rows, _TILE.value), triton.cdiv(_PROGRAMS, across))
    return (rows, width), (across, down), image.new_empty(down, 2, width, dtype=torch.float32)


@triton.jit
def _channels(width: T) -> tuple[T, T]:
    channels = tl.program_id(0) * _CHANNELS + tl.arange(0, _CHANNELS)[None, :]
    return channels, channels < width


@triton.jit
def _tile(first: T, rows: T, width: T) -> tuple[T, T]:
    channels, real = _channels(width)
    row = first + tl.arange(0, _TILE)[:, None]
    return row.to(tl.int64) * width + channels, real & (row < rows)


@triton.jit
def _load(pointers: T, inside: T) -> T:
    return tl.load(pointers, inside, 0.0).to(tl.float32)


@triton.jit
def _store_sums(partial: T, first: T, second: T, width: T) -> None:
    channels, real = _channels(width)
    own = partial + tl.program_id(1) * 2 * width + channels
    tl.store(own, tl.sum(first, 0)[None, :], real)
    tl.store(own + width, tl.sum(second, 0)[None, :], real)


@_kernel
def _moments(image: T, partial: T, rows: T, width: T) -> None:
    """About the first row, so that a large mean does not drown the variance."""
    channels, real = _channels(width)
    origin = _load(image + channels, real)
    total = tl.zeros((_TILE, _CHANNELS), tl.float32)
    squares = tl.zeros((_TILE, _CHANNELS), tl.float32)
    for first in range(tl.program_id(1) * _TILE, rows, tl.num_programs(1) * _TILE):
        at, inside = _tile(first, rows, width)
        values = tl.where(inside, _load(image + at, inside) - origin, 0.0)
        total += values
        squares += values * values
    _store_sums(partial, total, squares, width)


@_kernel
def _normalise(
    image: T,
    out: T,
    sums: T,
    statistics: T,
    weight: T,
    bias: T,
    means: T,
    variances: T,
    momentum: T,
    eps: T,
    rows: T,
    width: T,
    act: tl.constexpr,
) -> None:
    channels, real = _channels(width)
    offset = _load(sums + channels, real) / rows
    mean = _load(image + channels, real) + offset
    variance = tl.maximum(_load(sums + width + channels, real) / rows - offset * offset, 0.0)
    scale = tl.rsqrt(variance + eps)
    if tl.program_id(1) == 0:
        tl.store(statistics + channels, mean, real)
        tl.store(statistics + width + channels, scale, real)
        old = _load(means + channels, real)
        tl.store(means + channels, old + momentum * (mean - old), real)
        old = _load(variances + channels, real)
        tl.store(variances + channels, old + momentum * (variance * rows / (rows - 1) - old), real)
    gain, shift = scale * _load(weight + channels, real), _load(bias + channels, real)
    for first in range(tl.program_id(1) * _TILE, rows, tl.num_programs(1) * _TILE):
        at, inside = _tile(first, rows, width)
        values = (_load(image + at, inside) - mean) * gain + shift
        if act == "silu":
            values *= tl.sigmoid(values)
        if act == "relu6":
            values = tl.clamp(values, 0.0, 6.0, tl.PropagateNan.ALL)
        tl.store(out + at, values, inside)


@_kernel
def _backward(
    image: T,
    above: T,
    sums: T,
    out: T,
    statistics: T,
    weight: T,
    bias: T,
    rows: T,
    width: T,
    act: tl.constexpr,
) -> None:
    """Without `out`, it sums the gradients of bias and weight; with it, it uses those sums."""
    channels, real = _channels(width)
    mean, scale = _load(statistics + channels, real), _load(statistics + width + channels, real)
    gain, shift = _load(weight + channels, real), _load(bias + channels, real)
    if out is None:
        for_bias = tl.zeros((_TILE, _CHANNELS), tl.float32)
        for_weight = tl.zeros((_TILE, _CHANNELS), tl.float32)
    else:
        for_bias = _load(sums + channels, real) / rows
        for_weight = _load(sums + width + channels, real) / rows
    for first in range(tl.program_id(1) * _TILE, rows, tl.num_programs(1) * _TILE):
        at, inside = _tile(first, rows, width)
        standard = (_load(image + at, inside) - mean) * scale
        gradient, values = _load(above + at, inside), standard * gain + shift
        if act == "silu":
            gate = tl.sigmoid(values)
            gradient *= gate * (1 + values * (1 - gate))
        if act == "relu6":
            gradient = tl.where((values > 0) & (values < 6), gradient, 0.0)
        if out is None:
            for_bias += gradient
            for_weight += gradient * standard
        else:
            tl.store(out + at, (gradient - for_bias - standard * for_weight) * scale * gain, inside)
    if out is None:
        _store_sums(sums, for_bias, for_weight, width)
