"""Mahalanobis distances of residuals."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

PRIOR_FRAMES = 1280  # ten for each band


def precision(scatter: Tensor, count: Tensor | int) -> Tensor:
    """The inverse of `scatter / (count - 1)`; the pseudo-inverse, so silence stays finite."""
    return torch.linalg.pinv(scatter.double() / max(int(count) - 1, 1), rtol=1e-10, hermitian=True)


def squared_distances(rows: Tensor, precisions: Tensor) -> Tensor:
    """rᵀ P r for each of (rows, bands) under each of (matrices, bands, bands): (matrices, rows)."""
    rows = rows.double()
    return ((rows @ precisions) * rows).sum(dim=-1)


class ConditionDistances:
    """A Gaussian of the residual frames for each operating condition seen in training.

    A condition may have one clip, so its covariance is shrunk towards that of all conditions.
    """

    def __init__(self, residuals: Iterable[Tensor], classes: np.ndarray) -> None:
        scatters, counts = defaultdict[int, Any](float), Counter[int]()
        for frames, number in zip(residuals, classes.tolist(), strict=True):
            scatters[number] += (frames.T @ frames).double()
            counts[number] += len(frames)
        prior = PRIOR_FRAMES * sum(scatters.values()) / counts.total()
        self.precisions = torch.stack(
            [precision(scatters[n] + prior, counts[n] + PRIOR_FRAMES + 1) for n in sorted(counts)]
        )

    def least(self, residuals: Iterable[Tensor], possible: np.ndarray) -> Tensor:
        """Each clip's root-mean-square distance under the nearest of its possible conditions."""
        moments = (frames.T @ frames / len(frames) for frames in residuals)
        each = torch.stack([self.precisions.flatten(1) @ m.double().flatten() for m in moments])
        return (
            each.cpu()
            .masked_fill(torch.as_tensor(~possible), torch.inf)
            .amin(dim=1)
            .clamp(0)
            .sqrt()
        )


class DomainScale:
    """Standardises a score by the training scores of its domain; by all if it has under three."""

    def __init__(self, scores: Tensor, target: np.ndarray) -> None:
        masks = map(torch.tensor, (~target, target))
        groups = [scores[mask] if mask.sum() > 2 else scores for mask in masks]
        self.centres = torch.stack([group.mean() for group in groups])
        self.spreads = torch.stack([group.std(correction=0) + 1e-12 for group in groups])

    def __call__(self, scores: Tensor, target: np.ndarray) -> Tensor:
        domains = torch.as_tensor(target.astype(int))
        return (scores - self.centres[domains]) / self.spreads[domains]
