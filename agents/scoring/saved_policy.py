"""Scoring or watching a saved policy."""

from dataclasses import asdict, replace
from typing import Any

from agents.policy.files import FORMAT_VERSION
from agents.policy.network import PolicyPlayer, load_policy
from agents.scoring.dream import Dreams
from agents.scoring.report import film, print_scores
from agents.scoring.scores import examine
from agents.settings import DreamSettings, EvaluateSettings
from scope_env import EPISODE_STEPS
from scope_env.play.session import PlaySettings, play
from world_model.media.animation import write_video
from world_model.runtime.devices import resolve_device
from world_model.runtime.files import write_json


def evaluate(settings: EvaluateSettings) -> dict[str, Any] | None:
    """Prints the scores and returns them, in the form of a run's result.json."""
    for path in (settings.out, settings.video):
        if path is not None and path.exists():
            raise FileExistsError(f"{path} exists already: choose another name")
    policy, notes = load_policy(settings.run)
    dream = _dream_of(DreamSettings(**notes.get("dream", {})), settings)
    if settings.watch:
        _watch(PolicyPlayer(policy), dream, settings)
        return None

    device = resolve_device(settings.device)
    dreams = Dreams(dream, device, max_rows=notes.get("envs", settings.episodes))
    print(f"Playing {settings.episodes} episodes of {', '.join(dreams.tasks)}.", flush=True)
    scores = examine(policy.to(device), dreams, dreams.tasks, settings.episodes, settings.seed, baselines=True)
    print_scores(scores, dreams.has_own_reward)
    result = {"format_version": FORMAT_VERSION, **scores.summary(), "settings": asdict(settings) | dream.dream_notes()}
    if settings.out:
        write_json(settings.out, result)
    if settings.video:
        write_video(settings.video, film(scores), dreams.fps)
    return result


def _dream_of(trained: DreamSettings, given: EvaluateSettings) -> DreamSettings:
    """The dream that the policy was trained in, with the changes asked for."""
    dream = replace(trained, world=given.world or trained.world)
    if given.task:
        dream = replace(dream, task=given.task, image=None)
    if given.reward:
        return replace(dream, reward=given.reward, goal=dream.goal if given.reward == "goal" else None)
    # Opening a policy file must never run code that the file names.
    if dream.reward and ":" in dream.reward and not given.watch:
        raise ValueError(f"This policy was paid by the code in {dream.reward}: to run that, name it with --reward")
    return dream


def _watch(player: PolicyPlayer, dream: DreamSettings, settings: EvaluateSettings) -> None:
    options = {name: getattr(dream, name) for name in ("world", "image", "prompt", "guidance")}
    options |= {name: getattr(settings, name) for name in ("video", "episodes", "device", "seed")}
    task = None if dream.task == "all" else dream.task
    play(PlaySettings(task=task, dream=not settings.real, max_episode_steps=EPISODE_STEPS, **options), player)
