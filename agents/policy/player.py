"""A policy in a game: frames in as the game draws them, and keys and mouse movement out as its log had them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from agents.policy.files import load_policy
from agents.policy.network import PadPolicy
from agents.view import fit, no_actions, remember, stack
from world_model.media.framing import Fit
from world_model.runtime.errors import InputError


class PolicyPlayer:
    """A policy as a Player: it takes one uint8 (H, W, 3) frame at a time, and returns an action (10,).

    Attributes:
        fps: the steps a second that it learned to play at.
    """

    def __init__(self, source: str | Path | PadPolicy, deterministic: bool = False) -> None:
        self.policy = source if isinstance(source, PadPolicy) else load_policy(source)[0]
        self.deterministic, habitat = deterministic, self.policy.habitat
        self.fps, self._fit = habitat.fps, Fit(habitat.reading.framing, habitat.frame_size)
        self.generator = torch.Generator(self.policy.device)
        self.reset()

    def reset(self, rng: np.random.Generator | None = None) -> None:
        """Begins an episode. Without `rng`, its random stream goes on."""
        if rng is not None:
            self.generator.manual_seed(int(rng.integers(2**63)))
        self.previous: Tensor | None = None
        self.actions = no_actions(1, self.generator.device)

    def __call__(self, observation: np.ndarray, info: Mapping[str, Any] | None = None) -> np.ndarray:
        frame = fit(torch.tensor(self.frame(observation), device=self.generator.device)[None])
        views = stack(frame if self.previous is None else self.previous, frame, self.actions)
        action = self.policy.act(views, self.generator, self.deterministic)
        self.previous, self.actions = frame, remember(self.actions, action)
        return action[0].cpu().numpy()

    def frame(self, picture: np.ndarray) -> np.ndarray:
        """The game's picture as `prepare` would have stored it. One of a frame's own size, as a dream's is, stays."""
        picture = np.asarray(picture)
        if picture.dtype != np.uint8 or picture.shape[2:] != (3,):
            raise InputError(f"Expected a uint8 RGB frame, (height, width, 3), got {picture.dtype} {picture.shape}")
        return np.ascontiguousarray(picture if picture.shape[:2] == self._fit.size else self._fit(picture))

    def inputs(self, action: np.ndarray) -> dict[str, Any]:
        """Under the log's own column names: 0 or 1 for keys and clicks, and the mouse's movement over one step."""
        return self.policy.habitat.reading.inputs(action, self.fps)
