"""What one recording process does: play episodes of a game, and add them to the store."""

import logging
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

import gymnasium
import numpy as np

from agents.games import BUNDLED, Game, choose_game, is_bundled
from agents.players import Player
from agents.recording.exploring import BlinkingPlayer, choose_player, middling_player
from scope_env.real.scenes import LEVELS
from scope_env.spaces import as_pad
from world_model.data import Clip, StoreWriter
from world_model.data.reading import Habitat, Reading
from world_model.media.framing import Fit

HELD_OUT_LEVELS = LEVELS[12:16]
LEVEL_STEPS = 150  # each episode starts somewhere else, so short ones see more of a level
CRASHES_IN_A_ROW = 3
Cast = Literal["mixed", "middling"]


class Job(NamedTuple):
    """`frames` frames of `scene`, in clips named `name`/`first_episode` and so on."""

    name: str
    scene: str
    frames: int
    first_episode: int


class Recorder:
    """Plays one job a call. It keeps the tasks' engines running between jobs; there are too many levels for that.

    It is cheap to make and to send. What may fail is loaded by the first job, so that the error reaches the parent.
    """

    def __init__(self, store: Path, policy: Path | None = None, game: str | None = None, cast: Cast = "mixed") -> None:
        self.store, self.policy_path, self.game_name, self.cast = store, policy, game or BUNDLED, cast
        self.is_bundled = is_bundled(self.game_name)
        self.envs: dict[str, gymnasium.Env] = {}
        self.writer: StoreWriter | None = None

    @cached_property
    def game(self) -> Game:
        game = choose_game(self.game_name, False)
        assert game is not None
        return game

    @cached_property
    def policy(self) -> Any:
        if self.policy_path is None:
            return None
        import torch

        from agents.policy import PolicyPlayer

        torch.set_num_threads(1)
        return PolicyPlayer(self.policy_path)

    def __call__(self, job: Job) -> int:
        missing, episode, crashes = job.frames, job.first_episode, 0
        is_level = self.is_bundled and job.scene in LEVELS
        while missing:
            name = f"{job.name}/{episode:03}"
            episode += 1  # even after a crash, which the same episode might cause again
            try:
                env = self._env(job.scene)
                clip = self.play_episode(env, job.scene, name, min(missing, LEVEL_STEPS) if is_level else missing)
            except ChildProcessError as error:
                self._close(job.scene)
                if (crashes := crashes + 1) == CRASHES_IN_A_ROW:
                    raise
                logging.getLogger(__name__).warning("Lost episode %s. %s", name, error)
                continue
            self.writer = self.writer or StoreWriter(self.store, reading=self._habitat(env).reading)
            self.writer.add(clip)
            missing, crashes = missing - len(clip), 0
        if is_level:
            self._close(job.scene)
        return job.frames

    def play_episode(self, env: gymnasium.Env, scene: str, name: str, max_steps: int) -> Clip:
        """The episode that `name` determines, with the player that it determines."""
        rng, habitat = np.random.default_rng(list(name.encode())), self._habitat(env)
        player_name, player = self._choose_player(rng, scene)
        fit = Fit(habitat.reading.framing, habitat.frame_size)
        frame, info = env.reset(seed=int(rng.integers(2**63 if self.is_bundled else 2**31)))
        player.reset(rng)
        steps: list[tuple[Any, ...]] = []
        terminated = truncated = False
        while not (terminated or truncated) and len(steps) < max_steps:
            action = as_pad(player(frame, info), "flat")
            seen = fit(frame).copy(), info["mask"] if self.is_bundled else False
            frame, reward, terminated, truncated, info = env.step(action)
            blind = player.blind if isinstance(player, BlinkingPlayer) else self.cast == "mixed"
            steps.append((*seen, action, reward, blind))
        frames, masks, actions, rewards, blinds = map(np.array, zip(*steps, strict=True))
        # A scene's second episode is held out for certain, since a short recording may have none by chance.
        split = (
            "test" if self.is_bundled and scene in HELD_OUT_LEVELS else "val" if name.endswith("/00000/001") else None
        )
        clip = Clip(frames, actions, habitat.fps, name, scene, split, player=player_name)
        has_masks = self.is_bundled and self.cast == "mixed"
        return replace(clip, rewards=rewards, terminated=terminated, masks=masks if has_masks else None, blind=blinds)

    def _choose_player(self, rng: np.random.Generator, scene: str) -> tuple[str, Player]:
        if self.cast == "middling":
            return "middling script", middling_player(rng, scene in LEVELS)
        return choose_player(rng, self.is_bundled and scene in LEVELS, self.policy, has_script=self.is_bundled)

    def _habitat(self, env: gymnasium.Env) -> Habitat:
        """A policy's game is recorded as its footage was read, so that its world can learn from both."""
        if self.is_bundled:
            return Habitat(Reading(bundled_game=True))
        if self.policy is None:
            return Habitat(fps=env.metadata.get("render_fps") or Habitat.fps)
        habitat = self.policy.policy.habitat
        return replace(habitat, reading=replace(habitat.reading, bundled_game=False))

    def _env(self, scene: str) -> gymnasium.Env:
        if scene not in self.envs:
            self.envs[scene] = self.game.make(scene, True)
        return self.envs[scene]

    def _close(self, scene: str) -> None:
        if scene in self.envs:
            self.envs.pop(scene).close()
