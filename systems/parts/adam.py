"""Adam and AdamW over one flat buffer, so that an update is a single kernel."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

_ALIGNMENT = 16  # elements; compiled kernels want aligned tensors
_LONG_AGO = 1e7  # a step count at which torch's bias corrections are exactly 1


@dataclass(frozen=True)
class Adam:
    """An optimiser's settings."""

    rate: float = 1e-3
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.0  # decoupled, as in AdamW
    schedule: Callable[[int, int], float] | None = None  # (step, steps) to a factor on the rate
    keras: bool = False  # eps is added before the bias correction, not after it

    def rate_at(self, step: int, steps: int) -> float:
        rate = self.rate * (self.schedule(step, steps) if self.schedule else 1)
        first, second = (1 - beta ** (step + 1) for beta in self.betas)
        return rate * math.sqrt(second) / first if self.keras else rate


def one_cycle(step: int, steps: int) -> float:
    """The rate of torch's OneCycleLR at its defaults, as a share of the highest."""
    peak = 0.3 * steps - 1
    if step < peak:
        start, end, share = 1 / 25, 1.0, step / peak
    else:
        start, end, share = 1.0, 1 / 25e4, (step - peak) / (steps - 1 - peak)
    return end + (start - end) * (1 + math.cos(math.pi * share)) / 2


class Optimiser:
    """Adam's state for one network, whose trainable parameters become views of `weights`."""

    def __init__(self, model: nn.Module, settings: Adam) -> None:
        self.settings = settings
        self.parameters = [p for p in model.parameters() if p.requires_grad]
        sizes = [-(-p.numel() // _ALIGNMENT) * _ALIGNMENT for p in self.parameters]
        self.offsets = [sum(sizes[:index]) for index in range(len(sizes))]
        zeros = self.parameters[0].new_zeros
        self.weights, self.gradient, self.first, self.second = (zeros(sum(sizes)) for _ in range(4))
        self.count, self.rate = zeros(()) + _LONG_AGO * settings.keras, zeros(())
        self.betas, self.corrections = self.rate.new_tensor(settings.betas), zeros(2)
        for parameter, view in zip(self.parameters, self.views(self.weights), strict=True):
            parameter.data = view.copy_(parameter.data)
        self.gradients = self.views(self.gradient)

    def views(self, flat: Tensor) -> list[Tensor]:
        """A flat buffer, shaped and laid out like each parameter."""
        return [
            flat.as_strided(p.shape, torch.empty_like(p, device="meta").stride(), offset)
            for p, offset in zip(self.parameters, self.offsets, strict=True)
        ]

    def moments(self) -> dict[str, Tensor]:
        return {"adam.first": self.first, "adam.second": self.second, "adam.count": self.count}

    @torch.no_grad()
    def update(self, gradients: Sequence[Tensor]) -> None:
        torch._foreach_copy_(self.gradients, list(gradients))
        settings = self.settings
        adam(
            [self.weights], [self.gradient], [self.first], [self.second], [], [self.count],
            fused=True, decoupled_weight_decay=True, amsgrad=False, maximize=False,
            beta1=settings.betas[0], beta2=settings.betas[1], eps=settings.eps,
            lr=self.rate, weight_decay=settings.weight_decay,
        )  # fmt: skip

    def pieces(self) -> list[list[Tensor]]:
        """The arguments of `update_pieces`, but for the weights and their gradients."""
        return [self.views(self.first), self.views(self.second), [self.rate, self.corrections]]

    def advance(self) -> None:
        torch.reciprocal(1 - self.betas ** self.count.add_(1), out=self.corrections)

    @torch.no_grad()
    def update_pieces(
        self, weights: list[Tensor], gradients: list[Tensor], *pieces: list[Tensor]
    ) -> None:
        """`update` spelt out, for a compiler to fuse with the backward pass."""
        first, second, (rate, corrections) = pieces
        settings, (beta1, beta2) = self.settings, self.settings.betas
        torch._foreach_lerp_(first, gradients, 1 - beta1)
        torch._foreach_lerp_(second, torch._foreach_mul(gradients, gradients), 1 - beta2)
        sizes = torch._foreach_sqrt(torch._foreach_mul(second, corrections[1]))
        moves = torch._foreach_div(first, torch._foreach_add(sizes, settings.eps))
        if settings.weight_decay:
            torch._foreach_mul_(weights, 1 - rate * settings.weight_decay)
        torch._foreach_sub_(weights, torch._foreach_mul(moves, rate * corrections[0]))

    def flush(self) -> None:
        """A dead unit's moments decay into denormal numbers, which many CPUs are very slow at."""
        for moment in (self.first, self.second):
            moment.masked_fill_(moment.abs() < 1e-25, 0)
