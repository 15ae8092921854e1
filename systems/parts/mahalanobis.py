"""Mahalanobis distances of residuals."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

PRIOR_FRAMES = 1280  # ten for each band


def precision(scatter: Tensor, count: Tensor | int) -> Tensor:
    """The inverse of `scatter / (count - 1)`; the pseudo-inverse, so silence stays finite.

    Rounding gives a singular scatter negative eigenvalues, which would make far things near.
    """
    values, vectors = torch.linalg.eigh(scatter.double() / max(int(count) - 1, 1))
    return vectors * torch.where(values > 1e-10 * values.max(), 1 / values, 0) @ vectors.T


def squared_distances(rows: Tensor, precisions: Tensor) -> Tensor:
    """rᵀ P r for each of (rows, bands) under each of (matrices, bands, bands): (matrices, rows)."""
    rows = rows.double()
    return ((rows @ precisions) * rows).sum(dim=-1)


class ConditionDistances:
    """A Gaussian of the residual frames for each operating condition seen in training.

    A condition may have one clip, so its covariance is shrunk towards that of all conditions.
    """

    def __init__(self, residuals: Iterable[Tensor], classes: np.ndarray) -> None:
        self.scatters, self.counts = defaultdict[int, Any](float), Counter[int]()
        for frames, number in zip(residuals, classes.tolist(), strict=True):
            self.scatters[number] += _scatter(frames)
            self.counts[number] += len(frames)
        self.prior = PRIOR_FRAMES * sum(self.scatters.values()) / self.counts.total()
        self.precisions = torch.stack([self.precision(number) for number in sorted(self.counts)])

    def precision(self, number: int, without: Tensor | None = None) -> Tensor:
        scatter, count = self.scatters[number] + self.prior, self.counts[number] + PRIOR_FRAMES + 1
        if without is None:
            return precision(scatter, count)
        return precision(scatter - _scatter(without), count - len(without))

    def least(
        self, residuals: Iterable[Tensor], possible: np.ndarray, own: np.ndarray | None = None
    ) -> Tensor:
        """Each clip's root-mean-square distance under the nearest of its possible conditions.

        `own` gives training clips' conditions, so that each is left out of its own covariance.
        """
        each = []
        for row, frames in enumerate(residuals):
            moment = _scatter(frames) / len(frames)
            each.append(self.precisions.flatten(1) @ moment.flatten())
            if own is not None:
                each[row][own[row]] = (self.precision(int(own[row]), frames) * moment).sum()
        squares = torch.stack(each).cpu().masked_fill(torch.as_tensor(~possible), torch.inf)
        return squares.amin(dim=1).clamp(0).sqrt()


def _scatter(frames: Tensor) -> Tensor:
    return (frames.T @ frames).double()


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
