"""The policy's optimiser. Muon learns to aim in far fewer steps than Adam alone."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from world_model.runtime.optimizers import Muon, suits_muon

MUON_RATE_FACTOR = 3
MUON_MOMENTUM = 0.9


class MuonAdam(torch.optim.Adam):
    """Muon for the hidden matrices and Adam for the rest, as the single optimiser that SB3 expects."""

    def __init__(self, parameters: Iterable[Tensor], lr: float | Tensor, weight_decay: float = 0.05) -> None:
        everything = list(parameters)
        super().__init__(everything, lr, eps=1e-5, fused=True, capturable=everything[0].is_cuda)
        self.matrices = [each for each in everything if suits_muon(each)]
        self.muon = Muon(self.matrices, torch.zeros(()), MUON_MOMENTUM, weight_decay)

    def create_state(self) -> None:
        """Both optimisers would do this at their first step, too late to restore a checkpoint into."""
        for parameter in self.param_groups[0]["params"]:
            if not self.state[parameter]:
                is_matrix = any(parameter is matrix for matrix in self.matrices)
                moments = ("momentum",) if is_matrix else ("exp_avg", "exp_avg_sq")
                self.state[parameter] = {name: torch.zeros_like(parameter) for name in moments}
                self.state[parameter]["step"] = torch.zeros((), device=parameter.device)

    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        self.create_state()
        self.muon.state = self.state  # one state, so that state_dict() holds all of it
        self.muon.param_groups[0]["lr"] = MUON_RATE_FACTOR * self.param_groups[0]["lr"]
        self.muon.step()
        self.muon.zero_grad()  # Adam passes over what has no gradient
        super().step()
