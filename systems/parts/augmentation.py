"""Augmentations of a whole batch. Their random numbers are arguments, drawn by the sampler."""

import torch
from torch import Tensor


def mix(values: Tensor, partners: Tensor, weights: Tensor) -> Tensor:
    """Mixup: each row times its weight, plus the rest from its partner's row.

    It serves inputs, hidden states and labels alike. `weights` is one number, or one per row.
    """
    weights = weights.to(values.dtype).reshape(-1, *[1] * (values.dim() - 1))
    return values[partners].lerp(values, weights)


def warp_frequencies(windows: Tensor, factors: Tensor) -> Tensor:
    """Stretch the mel axis of each of (n, frames, bands), moving band b to b × its factor."""
    bands = windows.shape[-1]
    origins = (torch.arange(bands, device=windows.device) / factors[:, None]).clamp(max=bands - 1)
    origins = origins[:, None].expand_as(windows)
    below, above = (windows.gather(2, side.long()) for side in (origins.floor(), origins.ceil()))
    return below.lerp(above, origins.frac().to(windows.dtype))
