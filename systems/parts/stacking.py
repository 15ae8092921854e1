"""Many copies of a small network as one batched model. On a GPU they cost little more than one."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.func import vmap

from systems.parts.adam import Optimiser
from systems.parts.compiling import Loss, WithLoss

_LAYERS = (nn.Sequential, nn.Linear, nn.BatchNorm1d, nn.ReLU, nn.Flatten)


def is_small(model: nn.Module) -> bool:
    """Whether a step is all overhead, and the layers have no state that stacking would miss."""
    parameters = list(model.parameters())
    plain = all(type(layer) in _LAYERS for layer in model.modules())
    return (
        plain
        and all(p.requires_grad for p in parameters)
        and sum(map(torch.numel, parameters)) < 2e6
    )


class Stack(nn.Module):
    """Its output is the sum of the members' losses, so each gets the gradient it would alone."""

    def __init__(
        self, models: Sequence[nn.Module], optimisers: Sequence[Optimiser], loss: Loss
    ) -> None:
        super().__init__()
        self.models, self.optimisers = list(models), list(optimisers)
        self.member_loss = WithLoss(models[0], loss).on
        weights = zip(*(model.parameters() for model in models), strict=True)
        self.weights = nn.ParameterList(torch.stack(same).detach() for same in weights)
        for number, same in enumerate(zip(*(model.buffers() for model in models), strict=True)):
            self.register_buffer(f"statistic_{number}", torch.stack(same))
        self.optimiser = Optimiser(self, optimisers[0].settings)
        self.optimiser.count.copy_(optimisers[0].count)
        torch._foreach_copy_(*self.pairs())

    def forward(self, *batch: Tensor) -> Tensor:
        return vmap(self.member_loss)([*self.weights, *self.buffers()], *batch).sum()

    def hand_back(self) -> None:
        """Copy each member's state into its own network and optimiser."""
        stacked, own = self.pairs()
        torch._foreach_copy_(own, stacked)
        for optimiser in self.optimisers:
            optimiser.count.copy_(self.optimiser.count)

    def pairs(self) -> tuple[list[Tensor], list[Tensor]]:
        """Every tensor of every member's state: as a slice of the stack, and as its own."""
        whole = [*_state(self.optimiser), *self.buffers()]
        members = zip(self.optimisers, self.models, strict=True)
        own = [tensor for o, model in members for tensor in (*_state(o), *model.buffers())]
        return [tensor[n] for n in range(len(self.models)) for tensor in whole], own


def _state(optimiser: Optimiser) -> list[Tensor]:
    flats = (optimiser.weights, optimiser.first, optimiser.second)
    return [view for flat in flats for view in optimiser.views(flat)]
