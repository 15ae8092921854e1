"""The seconds that a job's unavoidable work takes here and now, to say how far it is from that."""

import math
import os
import subprocess
import sys
import timeit

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode


def least(function, rounds=3):
    return min(timeit.repeat(function, number=1, repeat=rounds))


def arithmetic(operations, device="cpu", dtype=torch.float32):
    """At the rate of a large matrix product."""
    size = 1024 if torch.device(device).type == "cpu" else 8192
    matrix = torch.randn(size, size, device=device, dtype=dtype)
    return operations / (2 * size**3) * least(lambda: (matrix @ matrix)[0, 0].item(), 10)


def operations(function):
    """Of its matrix products, convolutions and Fourier transforms."""

    def transform(shape, *_, **__):
        return 2.5 * math.prod(shape) * math.log2(shape[-1])

    counter = FlopCounterMode(display=False, custom_mapping={torch.ops.aten._fft_r2c: transform})
    with counter, torch.no_grad():
        function()
    return counter.get_total_flops()


def reading(paths):
    """Their bytes from the page cache, with all cores sharing the work perfectly."""
    return least(lambda: sum(len(path.read_bytes()) for path in paths), 2) / os.cpu_count()


def listing(paths):
    return least(lambda: [path.stat() for path in paths])


def parsing(paths):
    """Names and numbers, by NumPy's reader."""
    return least(lambda: [np.loadtxt(path, "U99,f8", delimiter=",") for path in paths])


def starting(imports="sys"):
    return least(lambda: subprocess.run([sys.executable, "-c", f"import {imports}"], check=True), 2)
