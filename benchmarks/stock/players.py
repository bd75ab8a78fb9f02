"""The exam's players other than the filmed one. Each gives keys and mouse movement, as a log has them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from agents.players import Pattern, Player
from benchmarks.stock.game import COLUMNS, DEGREES_A_COUNT, TICS_A_SECOND, TICS_A_STEP
from world_model.data.reading import Reading

FPS = TICS_A_SECOND / TICS_A_STEP
MEANINGS = ("forward", "left", "back", "right", "fire", "mouse_dx", "mouse_dy")
# For players that have no footage. A full deflection turns ten degrees a step, as in the bundled game.
PLAIN_KEYS = Reading(columns=dict(zip(COLUMNS, MEANINGS, strict=True)), mouse_scale=10 * FPS / DEGREES_A_COUNT)


@dataclass
class AtTheKeys:
    """A player of the pad, through its own `inputs` if it has them."""

    player: Any

    def reset(self, rng: np.random.Generator) -> None:
        self.player.reset(rng)

    def __call__(self, observation: np.ndarray, info: Mapping[str, Any]) -> Any:
        action = self.player(observation, info)
        return self.player.inputs(action) if hasattr(self.player, "inputs") else PLAIN_KEYS.inputs(action, FPS)


# Beside the bundled game's patterns, which all fire: ways to dodge, to charge and to roam.
MORE_PATTERNS: dict[str, Player] = {
    "charge": Pattern(forward=1),
    "charge and sweep": Pattern(forward=1, turn=0.6, turn_period=16),
    "wide circle": Pattern(forward=1, turn=0.2),
    "hug a wall": Pattern(sideways=1),
    **{f"strafe every {period}": Pattern(sideways=1, sideways_period=period) for period in (12, 20, 48, 64)},
}
