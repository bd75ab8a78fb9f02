"""Scoring any player, and scoring or watching a saved policy."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from agents.games import choose_game, is_bundled
from agents.policy import PolicyPlayer
from agents.policy.files import load_policy, policy_file
from agents.scoring.dream import Dreams
from agents.scoring.report import film, print_scores
from agents.scoring.scores import Arena
from agents.settings import DreamSettings, ScoreSettings, portable_names
from scope_env import EPISODE_STEPS
from scope_env.play import PlaySettings, play
from world_model.loading import read_config
from world_model.media.animation import write_video
from world_model.runtime.devices import resolve_device
from world_model.runtime.display import say
from world_model.runtime.errors import InputError
from world_model.runtime.files import write_json
from world_model.runtime.folders import portable
from world_model.runtime.hub import CLONE_FILE, locate


def score(
    player: Callable[[np.ndarray, Any], Any],
    task: str | None = None,
    world: str | None = None,
    game: str | None = None,
    episodes: int = 32,
    seed: int = 0,
    device: str = "cpu",
) -> dict[str, Any]:
    """Prints the table of `evaluate.py` for any player, and returns its figures.

    `player(frame, info)` gives an action. If it has a `reset`, that gets a NumPy generator before each episode.
    """
    if episodes < 1:
        raise InputError(f"Expected at least one episode, got {episodes}")
    dreams = Dreams(DreamSettings(task, world), resolve_device(device), max_rows=episodes, needs_reward=False)
    arena = Arena(dreams, choose_game(game, dreams.world.config.is_of_bundled_game), dreams.tasks, seed)
    scores = arena.compare(player, None, episodes)  # type: ignore[arg-type]
    print_scores(scores, arena)
    return scores.summary()


def evaluate(settings: ScoreSettings) -> dict[str, Any] | None:
    """Prints the scores and returns them, in the form of a run's result.json."""
    for path in (settings.out, settings.video):
        if path is not None and path.exists():
            raise FileExistsError(f"{path} exists already: choose another name")
    policy, notes = load_policy(settings.run)
    dream = _dream_of(notes.get("dream"), settings)
    if settings.watch:
        _watch(PolicyPlayer(policy), dream or DreamSettings(), settings)
        return None

    device, is_of_bundled_game = resolve_device(settings.device), policy.habitat.reading.bundled_game
    dreams = dream and Dreams(dream, device, notes.get("envs", settings.episodes), needs_reward=False)
    game = choose_game(settings.game, dreams.world.config.is_of_bundled_game if dreams else is_of_bundled_game)
    if game and settings.game:
        game.try_out(policy.habitat.fps)
    if dreams is None and game is None:
        raise InputError("This policy was trained in no world, so say where to score it: --game or --world")
    tasks = (
        dreams.tasks
        if dreams
        else (settings.task,)
        if settings.task not in (None, "all")
        else (game and game.tasks) or ("default",)
    )
    arena, kept = Arena(dreams, game, tasks, settings.seed), policy_file(settings.run).with_name(CLONE_FILE)  # type: ignore[arg-type]
    clone = load_policy(kept)[0].to(device) if kept.exists() and kept != policy_file(settings.run) else None
    say(f"Playing {settings.episodes} episodes of {', '.join(arena.tasks)}.")
    scores = arena.compare(policy.to(device), clone, settings.episodes)
    print_scores(scores, arena)
    used = portable_names(settings) | (dream.dream_notes() if dream else {})
    result = scores.summary() | {"settings": portable(used, settings.out.parent if settings.out else Path())}
    if settings.out:
        write_json(settings.out, result)
    if settings.video:
        write_video(settings.video, film(scores), policy.habitat.fps)
    return result


def _dream_of(notes: dict[str, Any] | None, given: ScoreSettings) -> DreamSettings | None:
    """The dream that the policy was trained in, with the changes asked for."""
    if notes is None and given.world is None:
        return None
    try:
        dream = DreamSettings(**notes or {})
    except TypeError as error:
        raise InputError(f"The notes of {given.run} are damaged: {error}") from error
    dream = replace(dream, world=given.world or (dream.world and str(locate(dream.world, fetch=False))))
    if given.task:
        dream = replace(dream, task=given.task, image=None)
    if given.reward:
        return replace(dream, reward=given.reward, goal=dream.goal if given.reward == "goal" else None)
    # Opening a policy file must never run code that the file names.
    if dream.reward and ":" in dream.reward and not given.watch:
        raise InputError(f"This policy was paid by the code in {dream.reward}: to run that, name it with --reward")
    return dream


def _watch(player: PolicyPlayer, dream: DreamSettings, settings: ScoreSettings) -> None:
    options = {name: getattr(settings, name) for name in ("video", "episodes", "seed")}
    options |= {"task": None if dream.task == "all" else dream.task, "max_episode_steps": EPISODE_STEPS}
    if not settings.real and settings.game is None:
        options |= {name: getattr(dream, name) for name in ("world", "image", "prompt", "guidance")}
        play(PlaySettings(device=settings.device, **options), player)
        return
    is_of_bundled_game = read_config(locate(dream.world))[0].is_of_bundled_game if settings.game is None else False
    if (game := choose_game(settings.game, is_of_bundled_game)) is None:
        raise InputError("--real needs a game: name yours with --game, or install the bundled one")
    own = None if settings.game is None or is_bundled(settings.game) else game.make("", False)
    play(PlaySettings(dream=False, **options), player, own)
