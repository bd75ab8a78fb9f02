"""Muon for the matrices and Adam for the rest, as one optimiser that a CUDA graph can hold."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from world_model.runtime.devices import compute_dtype

SMALLEST_MATRIX_SIDE = 32


class OptimizerRecipe(NamedTuple):
    muon_rate: float  # times Adam's
    momentum: float
    weight_decay: float  # of Muon's matrices
    betas: tuple[float, float]
    eps: float


class MuonAdam(torch.optim.Adam):
    """Muon is momentum whose update is orthogonalised, then scaled to the size of Adam's.

    PyTorch's Muon handles one matrix at a time, which for a small model costs more than the forward pass. This one
    handles all matrices of a shape at once, takes convolutions too, and reads its learning rate from a tensor.
    """

    def __init__(
        self, parameters: Iterable[Tensor], lr: float | Tensor, recipe: OptimizerRecipe, muon: bool = True
    ) -> None:
        learned = [parameter for parameter in parameters if parameter.requires_grad]
        super().__init__(learned, lr, recipe.betas, recipe.eps, fused=True, capturable=learned[0].is_cuda)
        self.recipe, self.matrices = recipe, dict.fromkeys(each for each in learned if muon and _is_matrix(each))

    def create_state(self) -> None:
        """The first step does this, which is too late for restoring a checkpoint."""
        for parameter in self.param_groups[0]["params"]:
            if not self.state[parameter]:
                moments = ("momentum",) if parameter in self.matrices else ("exp_avg", "exp_avg_sq")
                self.state[parameter] = {name: torch.zeros_like(parameter) for name in moments}
                self.state[parameter]["step"] = torch.zeros((), device=parameter.device)

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        self.create_state()
        by_shape = defaultdict(list)
        for matrix in self.matrices:
            if matrix.grad is not None:
                by_shape[matrix.shape].append(matrix)
        for matrices in by_shape.values():
            self._step_matrices(matrices, self.recipe.muon_rate * self.param_groups[0]["lr"])
        super().step()

    def _step_matrices(self, matrices: list[Any], rate: float | Tensor) -> None:
        gradients, momenta = [each.grad for each in matrices], [self.state[each]["momentum"] for each in matrices]
        torch._foreach_lerp_(momenta, gradients, 1 - self.recipe.momentum)
        ahead = torch.stack(torch._foreach_lerp(gradients, momenta, self.recipe.momentum)).flatten(2)
        update = _orthogonalise(ahead).float() * (0.2 * max(ahead.shape[1:]) ** 0.5 * rate)
        torch._foreach_mul_(matrices, 1 - self.recipe.weight_decay * rate)
        torch._foreach_sub_(matrices, update.reshape(-1, *matrices[0].shape).unbind())
        for matrix in matrices:
            matrix.grad = None  # Adam passes over what has no gradient.


def _orthogonalise(matrices: Tensor) -> Tensor:
    """Five quintic Newton-Schulz steps push each singular value of (n, rows, columns) close to 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalise(matrices.mT).mT
    x = (matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)).to(compute_dtype(matrices.device))
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


def _is_matrix(parameter: Tensor) -> bool:
    return min(len(parameter), parameter.shape[1:].numel()) >= SMALLEST_MATRIX_SIDE
