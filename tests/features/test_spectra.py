import numpy as np
import pytest
import torch

from bench import log_mel, mel_filters

SINE = (
    0.5 * torch.sin(2 * np.pi * 1000 * torch.arange(160_000, dtype=torch.float64) / 16000).float()
)


def test_the_baselines_check_values():
    zeros, reflected = (log_mel(SINE[None], 16000, padding=p)[0] for p in ("zeros", "reflect"))
    assert zeros.shape == (313, 128)
    assert mel_filters(16000, 1024, 128, torch.device("cpu")).sum() == pytest.approx(
        8.18838, abs=1e-4
    )
    assert zeros[100, 42] == pytest.approx(28.0316, abs=1e-3)
    assert zeros[0, 42] == pytest.approx(23.1402, abs=1e-3)
    assert reflected[0, 42] == pytest.approx(22.7585, abs=1e-3)


def test_noise_against_the_formulas_in_float64():
    samples = np.random.default_rng(0).normal(size=5000)
    mels = np.linspace(0, 15 + 27 * np.log(8) / np.log(6.4), 130)
    edges = np.where(mels < 15, 200 * mels / 3, 1000 * 6.4 ** ((mels - 15) / 27))
    bins = np.arange(513) * 16000 / 1024
    filters = [
        np.interp(bins, e, [0, 2 / (e[2] - e[0]), 0])
        for e in zip(edges, edges[1:], edges[2:], strict=False)
    ]
    padded, window = np.pad(samples, 512), 0.5 - 0.5 * np.cos(2 * np.pi * np.arange(1024) / 1024)
    power = [abs(np.fft.rfft(padded[512 * t : 512 * t + 1024] * window)) ** 2 for t in range(10)]
    expected = 10 * np.log10(np.array(power) @ np.array(filters).T)
    np.testing.assert_allclose(
        log_mel(torch.tensor(samples).float()[None], 16000)[0], expected, atol=2e-3
    )


@pytest.mark.parametrize("samples", [1, 511, 512, 513, 1024])
@pytest.mark.parametrize("padding", ["zeros", "reflect"])
def test_silence_of_any_length_is_at_the_floor(samples, padding):
    mel = log_mel(torch.zeros(1, samples), 16000, padding=padding)
    assert mel.shape == (1, 1 + samples // 512, 128)
    np.testing.assert_allclose(mel, -156.536, atol=1e-2)
