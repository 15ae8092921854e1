"""Random numbers named by what they are for, so that no draw depends on what else is simulated."""

import numpy as np

from bench.common.files import digest


def generator(*purpose: object) -> np.random.Generator:
    return np.random.default_rng(int(digest(purpose), 16))


def pitches(rng: np.random.Generator, low: float, high: float, count: int) -> np.ndarray:
    """Frequencies spread over a range: one in each of `count` equal musical intervals."""
    return low * (high / low) ** ((np.arange(count) + rng.random(count)) / count)
