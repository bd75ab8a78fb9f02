"""What the play window shows: each game under its score, and the pad below them."""

from dataclasses import dataclass, field
from typing import Any

import cv2
import gymnasium
import numpy as np

from scope_env.play.window import SHORTEST_SIDE
from world_model.data import Clip
from world_model.media.overlay import FONT, draw_pad

BACKGROUND, TEXT = 40, (235, 235, 235)
HEADER, GAP = 36, 4


@dataclass
class Pane:
    """One env and how its episode stands. After the end it ignores input."""

    name: str
    env: gymnasium.Env
    has_reward: bool = True
    frame: np.ndarray = field(init=False)
    info: dict[str, Any] = field(init=False)
    score: float = 0.0
    ending: str = ""

    def reset(self, seed: int, footage: Clip | None = None) -> None:
        self.frame, self.info = self.env.reset(seed=seed, options=None if footage is None else {"footage": footage})
        self.score, self.ending = 0.0, ""

    def step(self, action: np.ndarray) -> None:
        if not self.ending:
            self.frame, reward, terminated, truncated, self.info = self.env.step(action)
            self.score += float(reward)
            self.ending = "dead" if terminated else "over" if truncated else ""


def compose(panes: list[Pane], action: np.ndarray, note: str = "") -> np.ndarray:
    """The window's picture, uint8 (H, W, 3)."""
    height, width, _ = panes[0].frame.shape
    zoom = max(1, SHORTEST_SIDE // min(height, width))
    height, width = height * zoom, width * zoom
    total_width = len(panes) * (width + GAP) - GAP
    footer = min(total_width // 5, (HEADER + height) // 3)  # room for the pad, which would otherwise hide the bars
    canvas = np.full((HEADER + height + footer, total_width, 3), BACKGROUND, np.uint8)
    for index, pane in enumerate(panes):
        left = index * (width + GAP)
        frame = pane.frame // 2 if pane.ending else pane.frame
        canvas[HEADER : HEADER + height, left : left + width] = frame.repeat(zoom, 0).repeat(zoom, 1)
        words = pane.name, f"score {pane.score:.0f}" if pane.has_reward else "", pane.ending or note
        cv2.putText(canvas, "    ".join(filter(None, words)), (left + 10, 25), FONT, 0.7, TEXT, 1, cv2.LINE_AA)
    return draw_pad(canvas, action)
