"""Muon for the matrices and AdamW for the rest, in a form that a CUDA graph can hold."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import AdamW, Optimizer

from world_model.runtime.devices import compute_dtype

WEIGHT_DECAY = 0.05
SMALLEST_MATRIX_SIDE = 32


class Muon(Optimizer):
    """Momentum whose update is orthogonalised, then scaled to the size of AdamW's.

    PyTorch's Muon handles one matrix at a time, which for a small model costs more than the forward pass. This one
    handles all matrices of a shape at once, takes convolutions too, and reads its learning rate from a tensor.
    """

    def __init__(
        self, parameters: Iterable[Tensor], lr: Tensor, momentum: float = 0.95, weight_decay: float = WEIGHT_DECAY
    ) -> None:
        super().__init__(parameters, {"lr": lr, "momentum": momentum, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        by_shape = defaultdict(list)
        for parameter in group["params"]:
            if parameter.grad is not None:
                by_shape[parameter.shape].append(parameter)
                if not self.state[parameter]:
                    self.state[parameter]["momentum"] = torch.zeros_like(parameter)
        for shape, parameters in by_shape.items():
            gradients = [parameter.grad for parameter in parameters]
            momenta = [self.state[parameter]["momentum"] for parameter in parameters]
            torch._foreach_lerp_(momenta, gradients, 1 - group["momentum"])
            ahead = torch.stack(torch._foreach_lerp(gradients, momenta, group["momentum"])).flatten(2)
            update = _orthogonalise(ahead).float() * (0.2 * max(ahead.shape[1:]) ** 0.5 * group["lr"])
            torch._foreach_mul_(parameters, 1 - group["weight_decay"] * group["lr"])
            torch._foreach_sub_(parameters, update.reshape(-1, *shape).unbind())


def _orthogonalise(matrices: Tensor) -> Tensor:
    """Five quintic Newton-Schulz steps push each singular value of (n, rows, columns) close to 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalise(matrices.mT).mT
    x = (matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)).to(compute_dtype(matrices.device))
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


def suits_muon(parameter: Tensor) -> bool:
    return min(len(parameter), parameter.shape[1:].numel()) >= SMALLEST_MATRIX_SIDE


def make_optimizers(model: nn.Module, device: torch.device, muon: bool) -> list[Optimizer]:
    """Optimisers for what is not frozen. Each learning rate is a tensor, for the training loop to fill."""
    matrices: list[Tensor] = []
    others: list[Tensor] = []
    for parameter in model.parameters():
        if parameter.requires_grad:
            (matrices if muon and suits_muon(parameter) else others).append(parameter)
    rate = torch.zeros((), device=device)
    optimizers: list[Optimizer] = [Muon(matrices, rate)] if matrices else []
    if others:
        on_gpu = device.type == "cuda"
        optimizers.append(AdamW(others, rate, (0.9, 0.95), weight_decay=0, fused=True, capturable=on_gpu))
    return optimizers
