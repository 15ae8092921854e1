"""What the attribute classifiers hear: log-mels, and for Model 3 also samples and wav2vec."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool1d, pad

from bench import HOP, Clips, Windows, clip_stage, log_mel, windows
from systems.parts.encoders import Encoder

BANDS = 128


def frames(clips: Clips, encoder: Path | None, layer: int | None) -> Iterator[Tensor]:
    """Per clip, a row for each mel frame.

    With an encoder, the row also has its features and the HOP samples from the frame's centre on,
    so that any run of rows has all three channels in step. That is kept in half precision.
    """
    return _beside(wav2vec(clips, encoder, layer) if encoder else None, clips)


def cropper(
    clips: Clips, encoder: Path | None, layer: int | None, length: int
) -> Callable[[Tensor, Tensor], Tensor]:
    """A function from clips' rows, and an offset into each, to `length` of their `frames`.

    A GPU holds all the frames. A CPU keeps only the encoder's, and works out the rest for each
    batch: all machines' would take gigabytes, and this takes a few hundredths of a step.
    """
    if clips.device.type != "cpu":
        bank = Windows(frames(clips, encoder, layer), 1 + clips.lengths() // HOP, length)
        first = torch.as_tensor(bank.first, device=clips.device)
        return lambda rows, offsets: bank.take(first[rows] + offsets)
    features = list(wav2vec(clips, encoder, layer)) if encoder else None

    def afresh(rows: Tensor, offsets: Tensor) -> Tensor:
        each = _beside([features[row] for row in rows] if features else None, clips[rows])
        return torch.stack(
            [windows(own, length)[at] for own, at in zip(each, offsets, strict=True)]
        )

    return afresh


def _beside(features: Iterable[Tensor] | None, clips: Clips) -> Iterator[Tensor]:
    if features is None:
        return clips.map(lambda waveforms: log_mel(waveforms, clips.rate))

    def with_samples(waveforms: Tensor) -> Tensor:
        mels = log_mel(waveforms, clips.rate)
        samples = pad(waveforms, (0, mels.shape[1] * HOP - waveforms.shape[1]))
        return torch.cat([mels, samples.unflatten(1, (-1, HOP))], dim=2).half()

    return map(torch.hstack, zip(clips.map(with_samples), features, strict=True))


@clip_stage
def wav2vec(clips: Clips, folder: Path, layer: int | None) -> Iterator[Tensor]:
    """Per clip: (mel frames, BANDS). Neighbouring dimensions are averaged, to match the bands."""
    encoder = Encoder(folder, layer, clips.device)

    def features(waveforms: Tensor) -> Tensor:
        states = adaptive_avg_pool1d(encoder.frames(waveforms, clips.rate).flatten(2), BANDS)
        return at_mel_frames(states, waveforms.shape[1]).half()

    return clips.map(features, 2 if clips.device.type == "cpu" else 16)


def at_mel_frames(states: Tensor, samples: int) -> Tensor:
    """(clips, frames, dims), which cover the clip evenly, interpolated at the mel frames."""
    centres = torch.arange(1 + samples // HOP, device=states.device) * HOP
    places = (centres / samples * states.shape[1] - 0.5).clamp(0, states.shape[1] - 1)
    return states[:, places.floor().long()].lerp(
        states[:, places.ceil().long()], places.frac()[:, None]
    )
