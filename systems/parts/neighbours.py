"""Nearest-neighbour scores, with local-density normalisation and exact leave-one-out."""

from dataclasses import dataclass

import torch
from torch import Tensor

CHUNK = 512  # queries at a time


@dataclass(frozen=True)
class References:
    """Normal vectors, and for each the two training rows that it was made from (-1 for none)."""

    vectors: Tensor  # (references, dims)
    origins: Tensor  # (references, 2)


class Neighbours:
    """The mean of the `count` smallest distances d(x, y) / ρ(y) to the references y.

    ρ(y) is y's mean distance to its `density` nearest other references, or 1 if `density` is 0.
    The few target clips lie far apart, so their ρ is large and they reach further.
    """

    def __init__(self, references: References, count: int, density: int, cosine: bool) -> None:
        self.references, self.count, self.cosine = references, count, cosine
        self.density = max(0, min(density, len(references.vectors) - 2))
        if self.density:
            chunks = references.vectors.split(CHUNK)
            nearest = [
                self.distances(c).topk(self.density + 2, largest=False).values for c in chunks
            ]
            others = torch.cat(nearest)[:, 1:]  # the very nearest is the reference itself
            self.radius, self.next = others[:, :-1].mean(dim=1), others[:, -1]
            self.floor = 1e-6 * float(self.radius.mean()) + 1e-30

    def distances(self, vectors: Tensor) -> Tensor:
        between = torch.cdist(vectors, self.references.vectors)
        return between.square_().div_(2) if self.cosine else between  # 1 − cosine, of unit vectors

    def __call__(self, vectors: Tensor, rows: Tensor | None = None) -> Tensor:
        """`rows` says which training rows these are, so as to leave each out of its own score."""
        owns = [None] * len(vectors) if rows is None else rows.split(CHUNK)
        return torch.cat(list(map(self.chunk, vectors.split(CHUNK), owns)))

    def chunk(self, vectors: Tensor, rows: Tensor | None) -> Tensor:
        distances = self.distances(vectors)
        if self.density:
            # Without x, a reference that had it as a neighbour takes its next one instead.
            widened = 0 if rows is None else (self.next - distances).clamp(min=0) / self.density
            distances = distances / (self.radius + widened).clamp(min=self.floor)
        if rows is not None:
            own = (self.references.origins == rows[:, None, None]).any(dim=2)
            distances = distances.masked_fill(own, torch.nan)
        nearest = distances.topk(min(self.count, distances.shape[1]), largest=False).values
        return nearest.nanmean(dim=1).nan_to_num(0)
