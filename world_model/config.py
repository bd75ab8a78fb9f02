"""What a world's inputs and outcomes stand for, and how it is sampled: the content of `world.json`."""

from dataclasses import dataclass

from world_model.data.reading import Reading
from world_model.media.framing import Framing
from world_model.pad import CONTROLS
from world_model.rewards import Band, Payments


@dataclass(frozen=True)
class WorldConfig:
    fps: float
    frame_size: tuple[int, int]  # height, width
    sigmas: tuple[float, ...]  # the noise level of each denoising pass, from 1 downwards
    tasks: tuple[str, ...] = ()  # the scenes that have starts; the first is the default
    controls: tuple[str, ...] = CONTROLS  # those that the footage labelled
    reward_range: tuple[float, float] | None = None  # of one step; None if the footage had no rewards
    has_endings: bool = False
    text_encoder: str | None = None  # the folder or Hub id that embeds new prompts
    clip_frames: int = 81  # the length of clip that a bidirectional world was trained on
    text_guidance: float = 1.0  # against the release's negative prompt
    reward_bands: tuple[Band, ...] = ()  # what each logit of the reward head spans; by default one, the whole range
    payments: Payments | None = None  # None if the footage's rewards were not a few discrete amounts
    reading: Reading | None = None  # None if a program of the user's wrote the footage

    @property
    def bands(self) -> tuple[Band, ...]:
        return self.reward_bands or ((self.reward_range,) if self.reward_range else ())

    @property
    def is_of_bundled_game(self) -> bool:
        return self.reading is not None and self.reading.bundled_game

    @property
    def framing(self) -> Framing:
        """How a picture of the world's own game becomes a frame."""
        return Framing() if self.reading is None else self.reading.framing

    @property
    def picture_framing(self) -> Framing | None:
        """The same for a start or a goal. Only a world of a user's game takes it for a screenshot of that game."""
        return None if self.reading is None or self.reading.bundled_game else self.reading.framing
