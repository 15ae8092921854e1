"""One optimisation step, made fast: compiled in long runs, and a CUDA graph on a GPU."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.cpu import get_capabilities

from bench import BenchError, keep_freed_memory, note, plain_only, random_state
from systems.parts.adam import Optimiser
from systems.parts.compiling import Loss, compiled_step, gradients

Prepare = Callable[..., Sequence[Tensor]]

# Compiling takes 20 s or more and saves about a millisecond a step. The choice goes by the count
# of steps and not by the clock, so that a run always takes the same numeric path.
COMPILE_FROM = 20_000
# Steps times weights. A replayed graph leaves a GPU less to save: 0.1 ms for a lone autoencoder.
COMPILE_ON_GPU_FROM = 2e11
PINNED_BYTES = 2**20  # a smaller batch is sent without waiting, so the host can run ahead
WARM_UP = 3  # plain steps on each shape of batch before it is captured


def precision(model: nn.Module, mixed: bool) -> str:
    """The arithmetic that steps are taken in."""
    if plain_only():
        return "float32"
    if next(model.parameters()).is_cuda:
        return "bfloat16" if mixed and torch.cuda.is_bf16_supported(False) else "tf32"
    # Depthwise convolutions gain a fifth on a large batch, and lose as much on a small one.
    depthwise = any(isinstance(layer, nn.Conv2d) and layer.groups > 1 for layer in model.modules())
    native = get_capabilities().get("avx512_bf16")
    return "bfloat16" if mixed and native and not depthwise else "float32"


class Step:
    """Called with a batch, it takes one step. Only the `usual` shape of batch is compiled for."""

    def __init__(
        self,
        model: nn.Module,
        loss: Loss,
        optimiser: Optimiser,
        steps: int,
        usual: tuple,
        prepare: Prepare | None,
        mixed_precision: bool,
    ) -> None:
        self.model, self.loss, self.optimiser, self.prepare = model, loss, optimiser, prepare
        self.device = optimiser.weights.device
        self.bfloat16 = precision(model, mixed_precision) == "bfloat16"
        self.graphed = self.device.type == "cuda" and not plain_only()
        self.to_compile = usual if _worth_compiling(model, steps, optimiser.weights) else None
        self.compiled: dict[Any, Callable[[Sequence[Tensor]], None]] = {}
        self.graphs: dict[Any, tuple[torch.cuda.CUDAGraph, list[Tensor]]] = {}
        self.seen = Counter[Any]()

    def __call__(self, batch: Sequence[Any]) -> None:
        tensors = [torch.as_tensor(part) for part in batch]
        shape = shape_of(tensors)
        if shape in self.graphs:
            graph, inputs = self.graphs[shape]
            for place, tensor in zip(inputs, tensors, strict=True):
                small = tensor.is_cpu and tensor.nbytes < PINNED_BYTES
                place.copy_(tensor.pin_memory() if small else tensor, non_blocking=True)
            return graph.replay()
        tensors = [tensor.to(self.device) for tensor in tensors]
        self.seen[shape] += 1
        if self.graphed and self.seen[shape] == WARM_UP:
            return self.rehearse_and_capture(tensors, shape)
        return self.plain(tensors, shape)

    def plain(self, tensors: Sequence[Tensor], shape: Any) -> None:
        tensors = self.prepare(*tensors) if self.prepare else tensors
        if shape == self.to_compile:
            self.compile(tensors, shape)
        if shape in self.compiled:
            return self.compiled[shape](tensors)
        weights = self.optimiser.parameters
        found = gradients(lambda: self.loss(self.model, *tensors), weights, self.bfloat16)
        return self.optimiser.update(found)

    def compile(self, tensors: Sequence[Tensor], shape: Any) -> None:
        self.to_compile, example = None, [tensor.contiguous() for tensor in tensors]
        try:
            self.compiled[shape] = compiled_step(
                self.model, self.loss, self.optimiser, example, self.bfloat16
            )
        except Exception as error:  # no compiler, or a loss that cannot be traced
            reason = f"{type(error).__name__}: {error}".splitlines()[0][:200]
            note(f"Training goes on more slowly, since it could not be compiled. {reason}")

    def rehearse_and_capture(self, tensors: list[Tensor], shape: Any) -> None:
        """A graph replays GPU work alone: not a step that waits for it or draws on the host."""
        before = random_state() | {"cuda": None}
        with warnings.catch_warnings(record=True, action="always") as caught:
            torch.cuda.set_sync_debug_mode("warn")
            try:
                self.plain(tensors, shape)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        waited = any("called a synchronizing" in str(warning.message) for warning in caught or ())
        self.graphed = not waited and random_state() | {"cuda": None} == before
        if self.graphed:
            graph, inputs = torch.cuda.CUDAGraph(), [tensor.clone() for tensor in tensors]
            pool = next((earlier.pool() for earlier, _ in self.graphs.values()), None)
            try:
                with torch.cuda.graph(graph, pool, torch.cuda.current_stream()):
                    self.plain(inputs, shape)
                self.graphs[shape] = graph, inputs
            except RuntimeError as error:
                raise BenchError(
                    f"The training step could not be recorded as a CUDA graph ({error}). Set"
                    " DCASE_BENCH_FAST=0 to train without."
                ) from error


def _worth_compiling(model: nn.Module, steps: int, weights: Tensor) -> bool:
    """A convolutional network takes minutes to compile, and its step is spent in libraries."""
    convolutional = any(isinstance(layer, nn.Conv2d) for layer in model.modules())
    long = steps >= COMPILE_FROM if weights.is_cpu else steps * len(weights) >= COMPILE_ON_GPU_FROM
    return long and not (plain_only() or convolutional)


def shape_of(batch: Sequence[Any]) -> tuple:
    return tuple(tuple(torch.as_tensor(part).shape) for part in batch)


@contextmanager
def fast_hardware(device: torch.device) -> Iterator[None]:
    """The settings under which steps are taken."""
    if device.type != "cuda" or plain_only():
        keep_freed_memory()
        yield
        return
    before, stream = torch.get_float32_matmul_precision(), _side_stream(device)
    torch.set_float32_matmul_precision("high")
    stream.wait_stream(torch.cuda.current_stream())
    try:
        with torch.cuda.stream(stream):  # the default stream cannot be captured
            yield
    finally:
        torch.cuda.current_stream().wait_stream(stream)
        torch.set_float32_matmul_precision(before)


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
