"""Wang et al.'s classifier: EfficientNet on log-mel, or on log-mel, Tgram and wav2vec channels."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from bench import HOP, BenchError
from systems.parts.attribute_frames import BANDS
from systems.parts.augmentation import mix
from systems.parts.convolutions import fast_convolutions, through

MIXING_SITES = 3  # the input, and the outputs of the second and third stages
_LARGE = 2_000_000  # pixels in a batch from which a CPU trades time for memory


class Tgram(nn.Module):
    """Liu et al.'s learned spectrogram: (clips, frames, HOP) samples to (clips, frames, BANDS).

    Its norms over time have no weights per frame, so that clips can have any length.
    """

    def __init__(self) -> None:
        super().__init__()
        self.filters = nn.Linear(2 * HOP, BANDS, bias=False)  # a convolution of stride HOP
        self.layers = nn.ModuleList(
            nn.Conv1d(BANDS, BANDS, 3, padding=1, bias=False) for _ in range(3)
        )

    def forward(self, samples: Tensor) -> Tensor:
        before = pad(samples, (0, 0, 1, -1))
        values = self.filters(torch.cat([before, samples], dim=2)).transpose(1, 2)
        for layer in self.layers:
            normalised = nn.functional.layer_norm(values, values.shape[-1:])
            values = layer(nn.functional.leaky_relu(normalised, 0.2))
        return values.transpose(1, 2)


class AttributeNetwork(nn.Module):
    """From (clips, frames, ...) as `frames` gives them to (clips, dims)."""

    def __init__(self, backbone: Path, three_channels: bool) -> None:
        super().__init__()
        import timm

        channels = 3 if three_channels else 1
        self.tgram = Tgram() if three_channels else None
        self.norm = nn.BatchNorm2d(channels)
        options = {"pretrained": True, "in_chans": channels, "num_classes": 0}
        self.body: Any = timm.create_model(f"local-dir:{backbone}", **options)  # type: ignore[arg-type]
        if not isinstance(self.body, timm.models.EfficientNet):
            raise BenchError(f"The backbone in {backbone} is none of timm's EfficientNets.")
        self.dims = self.body.num_features
        fast_convolutions(self)

    def forward(
        self, rows: Tensor, partners: Tensor | None = None, weights: Tensor | None = None
    ) -> Tensor:
        """With `partners`, it mixes at each site by that site's weight: one site is plain mixup."""
        body, large = self.body, rows.shape[0] * rows.shape[1] * BANDS > _LARGE
        early, third, late = body.blocks[:2], body.blocks[2], body.blocks[3:]
        stretches = (
            [body.conv_stem, body.bn1, *(block for stage in early for block in stage)],
            list(third),
            [*(block for stage in late for block in stage), body.conv_head, body.bn2],
        )
        values = self.norm(self.image(rows))
        for site, blocks in enumerate(stretches):
            if partners is not None and weights is not None and site < len(weights):
                values = mix(values, partners, weights[site])
            values = through(blocks, values, large)
        return values.mean(dim=(2, 3))

    def image(self, rows: Tensor) -> Tensor:
        """(clips, channels, bands, frames)."""
        channels = [rows]
        if self.tgram:
            mels, samples, features = rows.float().split([BANDS, HOP, BANDS], dim=2)
            channels = [mels, self.tgram(samples).float(), features]
        return torch.stack([channel.transpose(1, 2) for channel in channels], dim=3).permute(
            0, 3, 1, 2
        )
