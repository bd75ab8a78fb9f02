"""The policy's optimiser. Muon learns to aim in far fewer steps than Adam alone."""

from collections.abc import Iterable

from torch import Tensor

from world_model.runtime.optimizers import MuonAdam, OptimizerRecipe


class PolicyOptimizer(MuonAdam):
    def __init__(self, parameters: Iterable[Tensor], lr: float | Tensor, weight_decay: float = 0.05) -> None:
        recipe = OptimizerRecipe(muon_rate=3, momentum=0.9, weight_decay=weight_decay, betas=(0.9, 0.999), eps=1e-5)
        super().__init__(parameters, lr, recipe)
