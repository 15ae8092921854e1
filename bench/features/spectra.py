"""Spectrograms and log-mels of a batch of waveforms, equal to the official baselines'.

Periodic Hann window, centred frames, Slaney's mel scale and area normalisation, and no reference
level or clipping in the logarithm. A clip of N samples has 1 + N // hop frames.
"""

import sys
import warnings
from functools import lru_cache
from typing import Literal

import torch
import torchaudio
from torch import Tensor
from torch.nn.functional import pad

HOP = 512
_IN_CACHE = 150_000  # samples whose spectra a CPU's cache holds
Padding = Literal["zeros", "reflect"]


def power_spectrogram(
    waveforms: Tensor, fft: int = 1024, hop: int = HOP, padding: Padding = "zeros"
) -> Tensor:
    """(clips, samples) to (clips, frames, fft // 2 + 1)."""
    reflect = padding == "reflect" and waveforms.shape[-1] > fft // 2
    padded = pad(waveforms, (fft // 2, fft - fft // 2), "reflect" if reflect else "constant")
    window = torch.hann_window(fft, device=waveforms.device)
    spectrum = torch.fft.rfft(padded.unfold(-1, fft, hop) * window)
    return spectrum.real.square().addcmul(spectrum.imag, spectrum.imag)


def log_mel(
    waveforms: Tensor,
    rate: int,
    bands: int = 128,
    fft: int = 1024,
    hop: int = HOP,
    padding: Padding = "zeros",
) -> Tensor:
    """(clips, samples) to (clips, frames, bands), in dB."""
    blocks, samples = _filter_blocks(rate, fft, bands, waveforms.device), waveforms.shape[-1]

    def of(some: Tensor) -> Tensor:
        power = power_spectrogram(some, fft, hop, padding)
        return torch.cat([power[..., bins] @ block for bins, block in blocks], dim=-1)

    if waveforms.is_cpu and waveforms.dim() > 1:
        power = torch.cat([of(some) for some in waveforms.split(1 + _IN_CACHE // (samples + 1))])
    else:
        power = of(waveforms)
    return power.clamp_(min=sys.float_info.epsilon).log10_().mul_(10)


@lru_cache
def mel_filters(rate: int, fft: int, bands: int, device: torch.device) -> Tensor:
    """(bins, bands)."""
    with warnings.catch_warnings(action="ignore"):  # an empty filter is a constant band: harmless
        filters = torchaudio.functional.melscale_fbanks(
            fft // 2 + 1, 0, rate / 2, bands, rate, norm="slaney", mel_scale="slaney"
        )
    return filters.to(device)


@lru_cache
def _filter_blocks(
    rate: int, fft: int, bands: int, device: torch.device
) -> list[tuple[slice, Tensor]]:
    """The filters in four groups, each with only the bins that it hears: a quarter of the work."""
    blocks = []
    for group in mel_filters(rate, fft, bands, device).chunk(4, dim=1):
        heard = group.any(dim=1).nonzero().flatten().tolist() or [0]
        bins = slice(heard[0], heard[-1] + 1)
        blocks.append((bins, group[bins].contiguous()))
    return blocks
