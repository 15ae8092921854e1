"""Small data folders for the tests."""

import gzip

import numpy as np
import soundfile

from bench.data.simulation import simulate


def tiny(folder, task, *machines, **options):
    sizes = {"train_clips": 4, "test_clips": 2, "seconds": 0.1}
    return simulate(folder, task, machines=machines, **sizes | options)


def as_if_real(folder, task, *machines, **options):
    """A tiny simulation, without the marks of one."""
    for marker in tiny(folder, task, *machines, **options).glob("*/simulated.json"):
        marker.unlink()
    return folder


def write_clip(path, seed=0, frames=160, rate=16_000, channels=1, subtype=None):
    samples = np.random.default_rng(seed).integers(-9000, 9000, (frames, channels), np.int16)
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, rate, subtype)
    return samples / 32768


def contents(folder):
    """Path to bytes, for all files that are not hidden."""
    names = (file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file())
    return {name: (folder / name).read_bytes() for name in names if not name.startswith(".")}


def real_lines(real_data, name):
    return gzip.decompress((real_data / "names" / name).read_bytes()).decode().splitlines()
