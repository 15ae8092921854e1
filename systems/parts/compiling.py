"""A loss's forward and backward pass as one compiled function.

`torch.compile` leaves guards and the autograd engine in Python around two compiled halves, which is
a sixth of a small network's step. Tracing both passes into one graph removes that.
"""

import logging
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.func import functional_call

from bench import random_state

Loss = Callable[..., Tensor]  # (model, *tensors) to one number
Gradients = Callable[[Sequence[Tensor]], Sequence[Tensor]]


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


def compiled_gradients(
    model: nn.Module, loss: Loss, example: Sequence[Tensor], bfloat16: bool
) -> Gradients:
    """For batches shaped like `example`. Raises if the loss is not a function of its arguments."""
    from torch import _inductor
    from torch._dispatch.python import enable_python_dispatcher
    from torch.fx.experimental.proxy_tensor import make_fx

    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)  # "No CUDA runtime"
    whole = WithLoss(model, loss)
    state = list(whole.state().values())

    def flat(*tensors: Tensor) -> Sequence[Tensor]:
        own, batch = tensors[: len(state)], tensors[len(state) :]
        weights = [tensor for tensor in own if tensor.requires_grad]
        return gradients(lambda: whole.on(own, *batch), weights, bfloat16)

    before = random_state()
    # A bias that is added on its own is fused into the next kernel; addmm would copy it out first.
    apart = {torch.ops.aten.addmm.default: lambda bias, x, weights: x @ weights + bias}
    with enable_python_dispatcher():  # so that batch norm declares that it changes its statistics
        graph = make_fx(flat, apart, tracing_mode="fake")(*state, *example)
    if random_state() != before:
        raise RuntimeError("the loss draws random numbers on the host")
    fixed = [tensor.detach() for tensor in state]
    options = {"cpp_wrapper": state[0].is_cpu, "size_asserts": False, "pattern_matcher": False}
    with torch.no_grad():
        function = _inductor.compile(graph, [*fixed, *example], options)

    @torch.no_grad()
    def of_batch(batch: Sequence[Tensor]) -> Sequence[Tensor]:
        return function(*fixed, *(tensor.contiguous() for tensor in batch))

    return of_batch
