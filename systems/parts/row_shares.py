"""Dense layers rewritten so that each of a CPU's threads keeps its own rows of the batch.

Left alone, matrix products and batch norm divide their work in different ways, and every activation
moves between the cores. Here only the sums over the batch do.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten


@dataclass(frozen=True)
class RowShares:
    """Each rewrite gives NotImplemented, and so leaves its operator alone, off the batch's rows."""

    rows: int
    shares: int

    def rewrites(self) -> dict[Any, Callable]:
        return {
            aten.mm.default: self.product,
            aten.sum.dim_IntList: self.sum,
            aten._native_batch_norm_legit.default: self.norm,
            aten.native_batch_norm_backward.default: self.norm_backward,
        }

    def is_batch(self, values: Tensor) -> bool:
        return values.dim() == 2 and len(values) == self.rows

    def split(self, values: Tensor) -> Tensor:
        return values.unflatten(0, (self.shares, -1))

    def total(self, values: Tensor) -> Tensor:
        return self.split(values).sum(dim=1).sum(dim=0)

    def product(self, left: Tensor, right: Tensor) -> Any:
        if self.is_batch(left) and left.is_contiguous():
            return torch.bmm(self.split(left), right.expand(self.shares, -1, -1)).flatten(0, 1)
        if self.is_batch(right):  # a weight's gradient
            return torch.bmm(self.split(left.T).mT, self.split(right)).sum(dim=0)
        return NotImplemented

    def sum(self, values: Tensor, dims: Any, keepdim: bool = False, dtype: Any = None) -> Any:
        if not self.is_batch(values) or dims != [0] or dtype:
            return NotImplemented
        return self.total(values)[None] if keepdim else self.total(values)

    def norm(self, values: Tensor, weight: Tensor | None, bias: Tensor | None, *rest: Any) -> Any:
        running_mean, running_variance, training, momentum, eps = rest
        if not (self.is_batch(values) and training) or weight is None or bias is None:
            return NotImplemented
        mean = self.total(values) / self.rows
        variance = self.total((values - mean).square()) / self.rows
        running_mean.lerp_(mean, momentum)
        running_variance.lerp_(variance * (self.rows / (self.rows - 1)), momentum)
        scale = (variance + eps).rsqrt()
        return (values - mean) * (scale * weight) + bias, mean, scale

    def norm_backward(
        self, above: Tensor, values: Tensor, weight: Tensor | None, *rest: Any
    ) -> Any:
        _, _, mean, scale, training, _, wanted = rest
        if not (self.is_batch(values) and training and all(wanted)) or weight is None:
            return NotImplemented
        centred = values - mean
        for_bias, for_weight = self.total(above), self.total(above * centred) * scale
        shift, slope = for_bias / self.rows, for_weight * scale / self.rows
        return (above - shift - centred * slope) * (scale * weight), for_weight, for_bias
