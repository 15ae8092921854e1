"""Scoring clips against class prototypes."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from bench import Clips
from systems.parts.convolutions import folded
from systems.parts.losses import prototype_logits, surprise
from systems.parts.networks import per_window

HOP = 8  # frames between the windows that are scored


class Prototypes:
    """One network's view of some classes: the mean embedding of each one's clips.

    Only classes of `domain` can be a clip's own; any others are there as rivals.
    """

    def __init__(
        self, network: nn.Module, clips: Clips, classes: np.ndarray, domain: str, frames: int
    ) -> None:
        self.network, self.frames = folded(network), frames
        self.known = dict(zip(clips.keys, self.encode(clips), strict=True))
        means = self.clip_embeddings(clips)
        rows = pd.Series(classes).groupby(classes).indices.values()
        self.centres = torch.stack([means[some].mean(dim=0) for some in rows])
        first = clips.table.iloc[[some[0] for some in rows]]
        rival = (first.domain != domain) & (clips.table.domain == domain).any()
        self.sections = first.section.mask(rival).to_numpy()

    def scores(self, clips: Clips, pooling: str, posterior: bool) -> Tensor:
        """−log P(own class) (Equation 1), for the class of the clip's section that fits it best.

        Without `posterior`, the squared distance to its prototype: −log P(z | class) of Equation 4.
        Infinite where the section has no class here.
        """
        scores = []
        for embeddings, section in zip(self.embeddings(clips), clips.table.section, strict=True):
            points = embeddings.mean(dim=0, keepdim=True) if pooling == "embeddings" else embeddings
            logits = prototype_logits(points, self.centres)
            by_class = (surprise(logits) if posterior else -logits).mean(dim=0)
            scores.append(min(by_class.numpy()[self.sections == section], default=np.inf))
        return torch.tensor(scores, dtype=torch.float64)

    def clip_embeddings(self, clips: Clips) -> Tensor:
        return torch.stack([embeddings.mean(dim=0) for embeddings in self.embeddings(clips)])

    def embeddings(self, clips: Clips) -> Iterator[Tensor]:
        """Per clip: (windows, dims). Those that made the prototypes are not encoded again."""
        new = self.encode(clips[np.array([key not in self.known for key in clips.keys], bool)])
        return (self.known[key] if key in self.known else next(new) for key in clips.keys)

    def encode(self, clips: Clips) -> Iterator[Tensor]:
        return per_window(self.network, clips, self.frames, HOP, "reflect")
