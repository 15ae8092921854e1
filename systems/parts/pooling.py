"""From a clip's frames to one vector: (clips, frames, ...) to (clips, ...)."""

from typing import Literal

import torch
from torch import Tensor

Pooling = Literal["mean", "max", "mean+max", "deviation"]
DEVIATION_POWER = 4


def pool(frames: Tensor, pooling: Pooling) -> Tensor:
    """`frames` is (clips, frames, parts, dims); `mean+max` gives twice the parts."""
    if pooling == "mean+max":
        return torch.cat([pool(frames, "mean"), pool(frames, "max")], dim=1)
    if pooling == "deviation":  # unusual frames weigh more
        deviations = (frames - frames.mean(dim=1, keepdim=True)).norm(dim=-1, keepdim=True)
        weights = (
            1 + deviations / (deviations.amax(dim=1, keepdim=True) + 1e-12)
        ) ** DEVIATION_POWER
        return (weights * frames).sum(dim=1) / weights.sum(dim=1)
    return frames.mean(dim=1) if pooling == "mean" else frames.amax(dim=1)
