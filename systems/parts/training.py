"""The one training loop: fast, with progress and checkpoints, for every system."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from bench import BenchError, Checkpoint, note, plain_only, progress, record_precision
from systems.parts.adam import Adam, Optimiser
from systems.parts.compiling import Loss
from systems.parts.stacking import Stack, is_small
from systems.parts.steps import Prepare, Step, fast_hardware, precision, shape_of

Batch = Sequence[Any]  # arrays or tensors
Batches = Callable[[np.random.Generator], Iterable[Batch]]

FLUSH_EVERY = 256
LOOK_AHEAD = 4000  # batches: enough to see where an epoch ends in a short one


@dataclass
class Loop:
    model: nn.Module
    loss: Loss
    optimiser: Optimiser
    sampler: Callable[[], Iterable[Batch]]  # gives the same batches each time
    start: int
    steps: int
    prepare: Prepare | None
    mixed_precision: bool

    def shapes(self, count: int) -> tuple:
        return tuple(map(shape_of, islice(self.sampler(), min(count, self.steps))))

    def run(
        self, label: str, due: Callable[[], bool], save: Callable[[int], None], after: Any = None
    ) -> None:
        optimiser, update = self.optimiser, progress(label, self.steps)
        how = (self.steps, self.shapes(1)[0], self.prepare, self.mixed_precision)
        step = Step(self.model, self.loss, optimiser, *how)
        batches, done, rate = islice(self.sampler(), self.start, self.steps), self.start, None
        with torch.enable_grad(), fast_hardware(optimiser.weights.device):
            for done, batch in enumerate(batches, self.start + 1):
                if rate != (rate := optimiser.settings.rate_at(done - 1, self.steps)):
                    optimiser.rate.fill_(rate)
                step(batch)
                if after:
                    after(done)
                if done % FLUSH_EVERY == 0:
                    optimiser.flush()
                if due():
                    self.check(done)
                    save(done)
                update(done)
            self.check(done)
        if done < self.steps:
            raise BenchError(f"The batches ran out after {done} of {self.steps} steps.")

    def check(self, done: int) -> None:
        if not self.optimiser.weights.isfinite().all():
            raise BenchError(f"Training diverged to NaN by step {done}. Try a lower rate.")


def train(
    model: nn.Module,
    loss: Loss,
    batches: Batches,
    steps: int,
    optimiser: Adam | Optimiser | None = None,
    *,
    prepare: Prepare | None = None,
    mixed_precision: bool = False,
    frozen_norms: bool = False,
    after_step: Callable[[int], None] | None = None,
    state: dict[str, Tensor] | None = None,
    label: str = "training",
) -> None:
    """Minimise `loss(model, *batch)` for that many steps, and leave the model in eval mode.

    `batches(rng)` yields tuples of arrays, usually indices into features that are already on the
    device, and draws only from `rng`. `prepare(*batch)` may turn them into the loss's arguments:
    a loss that touches no other tensor can be compiled. Whatever changes from step
    to step must come in with the batch, since on a GPU the step is recorded once and replayed.
    `state` holds tensors that `after_step(steps done)` keeps, so that checkpoints have them too.
    """
    if not isinstance(optimiser, Optimiser):
        optimiser = Optimiser(model, optimiser or Adam())
    record_precision(precision(model, mixed_precision))
    model.train(not frozen_norms)
    tensors = {"weights": optimiser.weights, **dict(model.named_buffers()), **(state or {})}
    checkpoint = Checkpoint(tensors | optimiser.moments())
    seed, start = int(torch.randint(2**62, ())), checkpoint.restore()

    def sampler() -> Iterable[Batch]:
        return batches(np.random.default_rng(seed))

    if start < steps:
        loop = Loop(model, loss, optimiser, sampler, start, steps, prepare, mixed_precision)
        if prepare and is_small(model) and not (after_step or plain_only()):
            checkpoint.defer((loop, checkpoint), _train_together)
        if start:
            note(f"Resuming {label} from its checkpoint at step {start:,} of {steps:,}.")
        loop.run(label, checkpoint.due, checkpoint.save, after_step)
    model.eval()


def _train_together(work: list[tuple[Loop, Checkpoint]]) -> None:
    """Loops that differ only in weights and data, as one batched model per kind."""
    kinds: dict[Any, list[tuple[Loop, Checkpoint]]] = {}
    for loop, checkpoint in work:
        alike = (repr(loop.model), loop.loss, loop.optimiser.settings, loop.mixed_precision)
        kinds.setdefault((*alike, loop.shapes(LOOK_AHEAD), loop.start, loop.steps), []).append(
            (loop, checkpoint)
        )
    for members in kinds.values():
        if len(members) > 1:
            _train_stack(*zip(*members, strict=True))


def _train_stack(loops: Sequence[Loop], checkpoints: Sequence[Checkpoint]) -> None:
    one = loops[0]
    stack = Stack([loop.model for loop in loops], [loop.optimiser for loop in loops], one.loss)

    def sampler() -> Iterator[Batch]:
        for batch in zip(*(loop.sampler() for loop in loops), strict=False):
            yield [np.array(parts) for parts in zip(*batch, strict=True)]

    def prepare(*batch: Tensor) -> list[Tensor]:
        each = [loop.prepare(*(part[n] for part in batch)) for n, loop in enumerate(loops)]  # type: ignore[misc]
        return [torch.stack(parts) for parts in zip(*each, strict=True)]

    def save(done: int) -> None:
        stack.hand_back()
        for checkpoint in checkpoints:
            checkpoint.save(done, share=1 / len(loops))

    for checkpoint in checkpoints:
        checkpoint.start_clock()
    own = {"model": stack, "optimiser": stack.optimiser, "sampler": sampler, "prepare": prepare}
    loop = replace(one, loss=Stack.forward, **own)  # type: ignore[arg-type]
    loop.run(f"training {len(loops)} networks at once", checkpoints[-1].due, save)
    save(one.steps)
