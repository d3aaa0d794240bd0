"""`training/muon.py` in PyTorch. `torch.optim.Muon` computes in bfloat16 even on a CPU, and one matrix at a time."""

from collections.abc import Sequence

import torch
from torch import Tensor

_QUINTIC, _STEPS, _MOMENTUM, _ADAM_SIZE = (3.4445, -4.775, 2.0315), 5, 0.9, 0.2


class Muon:
    """Updates some weights, with all the matrices of one shape in one batch.

    Args:
        weights: Each weight, and the number of equal matrices that lie one below another in it.
        rate: The learning rate.
        decay: The weight decay.
    """

    def __init__(self, weights: Sequence[tuple[Tensor, int]], rate: float, decay: float) -> None:
        self._weights, self._rate, self._decay = weights, rate, decay
        self._means = [torch.zeros_like(weight) for weight, _ in weights]

    @torch.no_grad()
    def step(self) -> None:
        """Takes a step, and clears the gradients."""
        by_shape: dict[torch.Size, list[tuple[Tensor, Tensor]]] = {}
        for (weight, parts), mean in zip(self._weights, self._means, strict=True):
            if weight.grad is None:
                continue
            ahead, weight.grad = mean.lerp_(weight.grad, 1 - _MOMENTUM).lerp(weight.grad, 1 - _MOMENTUM), None
            for matrix, own in zip(weight.chunk(parts), ahead.chunk(parts), strict=True):
                pair = (matrix.T, own.T) if len(matrix) > matrix.shape[1] else (matrix, own)
                by_shape.setdefault(pair[0].shape, []).append(pair)
        linear, cubic, quintic = _QUINTIC
        for shape, pairs in by_shape.items():
            x = torch.stack([ahead for _, ahead in pairs])
            x /= x.norm(dim=(1, 2), keepdim=True) + 1e-12
            for _ in range(_STEPS):
                gram = x @ x.mT
                x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
            size = self._rate * _ADAM_SIZE * shape[1] ** 0.5
            for (matrix, _), direction in zip(pairs, x, strict=True):
                matrix.mul_(1 - self._rate * self._decay).sub_(direction, alpha=size)
