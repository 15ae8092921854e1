"""A loss's forward pass, its backward pass and Adam's update as one compiled function.

`torch.compile` leaves guards and the autograd engine in Python around two compiled halves, which is
a sixth of a small network's step. Tracing it all into one graph removes that.
"""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.utils._pytree import tree_flatten, tree_unflatten

from bench import random_state
from systems.parts.adam import Optimiser
from systems.parts.row_shares import RowShares

Loss = Callable[..., Tensor]  # (model, *tensors) to one number


class WithLoss(nn.Module):
    """A model whose output is its loss, and which can be called on other weights than its own."""

    def __init__(self, model: nn.Module, loss: Loss) -> None:
        super().__init__()
        self.model, self.loss = model, loss

    def forward(self, *batch: Tensor) -> Tensor:
        return self.loss(self.model, *batch)

    def state(self) -> dict[str, Tensor]:
        return dict(self.named_parameters()) | dict(self.named_buffers())

    def on(self, state: Sequence[Tensor], *batch: Tensor) -> Tensor:
        return functional_call(self, dict(zip(self.state(), state, strict=True)), batch)


def gradients(
    loss: Callable[[], Tensor], weights: Sequence[Tensor], bfloat16: bool
) -> Sequence[Tensor]:
    with torch.autocast(weights[0].device.type, torch.bfloat16, bfloat16, cache_enabled=False):
        value = loss()
    return torch.autograd.grad(value, weights, materialize_grads=True)


def compiled_step(
    model: nn.Module, loss: Loss, optimiser: Optimiser, example: Sequence[Tensor], bfloat16: bool
) -> Callable[[Sequence[Tensor]], None]:
    """For batches shaped like `example`. Raises if the loss is not a function of its arguments."""
    from torch import _inductor
    from torch._dispatch.python import enable_python_dispatcher
    from torch.fx.experimental.proxy_tensor import make_fx

    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)  # "No CUDA runtime"
    whole = WithLoss(model, loss)
    groups = [list(whole.state().values()), *optimiser.pieces(), list(example)]
    tensors, structure = tree_flatten(groups)

    def flat(*tensors: Tensor) -> tuple[()]:
        state, *pieces, batch = tree_unflatten(tensors, structure)
        weights = [tensor for tensor in state if tensor.requires_grad]
        found = gradients(lambda: whole.on(state, *batch), weights, bfloat16)
        optimiser.update_pieces(weights, list(found), *pieces)
        return ()

    before = random_state()
    # Copies, since the compiler would take views of one buffer for tensors that may overlap.
    copies = [tensor.detach().clone().requires_grad_(tensor.requires_grad) for tensor in tensors]
    with enable_python_dispatcher():  # so that batch norm declares that it changes its statistics
        graph = make_fx(flat, _rewrites(example[0], bfloat16), tracing_mode="fake")(*copies)
    if random_state() != before:
        raise RuntimeError("the loss draws random numbers on the host")
    options = {"cpp_wrapper": tensors[0].is_cpu, "size_asserts": False, "pattern_matcher": False}
    with torch.no_grad():
        function = _inductor.compile(graph, [copy.detach() for copy in copies], options)
    fixed = [tensor.detach() for tensor in tensors[: -len(example)]]

    @torch.no_grad()
    def step(batch: Sequence[Tensor]) -> None:
        optimiser.advance()
        function(*fixed, *(tensor.contiguous() for tensor in batch))

    return step


def _rewrites(batch: Tensor, bfloat16: bool) -> dict[Any, Callable]:
    # A bias that is added on its own is fused into the next kernel; addmm would copy it out first.
    rewrites = {torch.ops.aten.addmm.default: lambda bias, x, weights: x @ weights + bias}
    # Each share has its own copy of the gradients, and a few of those outweigh the activations.
    halved = batch.is_cpu and torch.get_num_threads() == 2 and batch.dim() and len(batch) % 2 == 0
    # In bfloat16, the batched products cost more than the shares save.
    return rewrites | (RowShares(len(batch), 2).rewrites() if halved and not bfloat16 else {})
