import shutil
from collections import deque

import pytest
import torch

import bench
from bench.data.dataset import Dataset
from bench.data.editions import get_task
from bench.plugin.clips import training_clips

pytestmark = pytest.mark.benchmark


def found(folder):
    return Dataset(folder, get_task("2023-dev"), 10).to_run([])[0]


@pytest.mark.parametrize("remembered", [False, True], ids=["cold", "warm"])
def test_finding_and_fingerprinting(measure, noise, times, cache, remembered):
    folder = noise(1200 * times)
    forget = None if remembered else lambda: shutil.rmtree(cache, ignore_errors=True)
    measure(lambda: found(folder).fingerprint, setup=forget, warmup_rounds=1)


@pytest.mark.parametrize("work", ["decoding", "log-mel"])
def test_features(measure, noise, times, work):
    clips = training_clips(found(noise(1200 * times)).table, 16000, torch.device("cpu"))
    function = (lambda batch: bench.log_mel(batch, 16000)) if work == "log-mel" else len
    measure(lambda: deque(clips.map(lambda batch: [function(batch)]), maxlen=0), rounds=2)


def test_simulate_command(command, tmp_path, times):
    size = ("--train-clips", 60 * times, "--test-clips", 20 * times)
    command("data", "simulate", tmp_path, "--task", "2023-dev", "--machine", "fan", *size, rounds=1)


@pytest.mark.parametrize("words", ["--help", "systems", "tasks"])
def test_start_up_command(command, words):
    command(words, rounds=10)


@pytest.mark.parametrize("again", [False, True], ids=["cold", "repeat"])
def test_spectral_knn_command(command, noise, times, tmp_path, again):
    where = ("--task", "2023-dev", "--data", noise(1200 * times), "--out", tmp_path)
    command("run", "spectral-knn", *where, rounds=1 + again, warmup_rounds=int(again))


@pytest.mark.parametrize("seeds", ["0", "0-3"])
def test_autoencoder_memory_over_seeds_command(command, noise, tmp_path, seeds):
    where = ("--task", "2023-dev", "--data", noise(1200), "--out", tmp_path, "--jobs", 1)
    command("run", "ae-mse", "--preset", "quick", "--seeds", seeds, *where, rounds=1)
