"""A training run, from settings to result.json."""

import os
import sys
from contextlib import ExitStack, closing
from dataclasses import asdict, replace
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.vector import VectorEnv
from rich.progress import Progress
from stable_baselines3.common.logger import Logger

from agents.policy.files import FORMAT_VERSION
from agents.policy.network import PadPolicy, load_policy
from agents.ppo.algorithm import DevicePPO
from agents.scoring.dream import Dreams, choose_tasks
from agents.scoring.report import film, print_scores
from agents.scoring.scores import Scores, examine
from agents.settings import TrainSettings
from agents.training import folder as run_folder
from agents.training.monitor import Monitor
from agents.vec_env import SB3VecEnv
from agents.view import AgentView
from scope_env import TASKS
from world_model.media.animation import write_video
from world_model.runtime.cli import deferred_interrupt
from world_model.runtime.devices import resolve_device
from world_model.runtime.files import write_json

HYPERPARAMETERS: dict[str, Any] = {"n_epochs": 3, "gae_lambda": 0.9, "ent_coef": 0.003}


def make_ppo(envs: VectorEnv, settings: TrainSettings) -> DevicePPO:
    """The project's PPO on a same-step vector env. `settings` must have been through `with_defaults`."""
    device = resolve_device(settings.device)
    return DevicePPO(
        PadPolicy,
        SB3VecEnv(AgentView(envs, device, settings.death_cost)),
        learning_rate=settings.learning_rate,
        n_steps=settings.rollout_steps,
        batch_size=settings.batch_size or 0,
        gamma=settings.gamma,
        seed=settings.seed,
        device=device,
        **HYPERPARAMETERS,
    )


def train(settings: TrainSettings) -> dict[str, Any]:
    """Trains, scores and reports. Returns what it writes to result.json; the policy is in the folder `out` there."""
    if settings.resume:
        settings = run_folder.resumed(settings)
    else:
        run_folder.refuse_used(settings.out)
    device = resolve_device(settings.device)
    settings = settings.with_defaults(gpu=device.type != "cpu")
    assert settings.envs is not None
    dreams = None if settings.real else Dreams(settings, device, settings.envs)
    tasks = dreams.tasks if dreams else choose_tasks(settings.task, TASKS)
    if settings.envs < len(tasks):
        raise ValueError(f"--envs must be at least {len(tasks)}, one for each task, got {settings.envs}")

    with ExitStack() as stack:
        if dreams:
            envs = dreams.make(settings.envs, settings.dream_length or 0)
        else:
            envs = gymnasium.make_vec("ScopeFPSReal-v0", settings.envs, task=tasks, autoreset_mode="SameStep")
        model = make_ppo(stack.enter_context(closing(envs)), settings)
        policy = model.policy
        assert isinstance(policy, PadPolicy)
        folder = settings.out
        if settings.init and not (folder and (folder / run_folder.CHECKPOINT_FILE).exists()):
            policy.load_state_dict(load_policy(settings.init)[0].state_dict())

        def score(episodes: int, baselines: bool = False) -> Scores:
            return examine(policy, dreams, tasks, episodes, settings.seed, baselines)

        folder = folder or run_folder.new_folder()
        settings = replace(settings, out=folder)
        bar, fps = Progress(transient=True), envs.metadata["render_fps"]
        monitor = stack.enter_context(closing(Monitor(settings, folder, score, bar, fps)))
        monitor.restore(model)
        run_folder.save_settings(folder, settings)
        print(f"Training on {', '.join(tasks)} with {settings.envs} envs on {device}.")
        print(f"Curves and animations: tensorboard --logdir {folder}", flush=True)
        stack.enter_context(bar)
        if monitor.done < 1:
            _learn(model, monitor, settings)
        else:
            monitor.save()  # a kill may have come between the last checkpoint and its policy file

        scores = Scores()
        if settings.episodes:
            bar.reset(monitor.line, description=f"Playing {settings.episodes} episodes a task", start=False)
            scores = score(settings.episodes, baselines=True)
            monitor.record(scores)

    result = {"format_version": FORMAT_VERSION, **scores.summary(), **asdict(monitor.standing)}
    result |= {"out": str(folder), "hardware": _hardware(device), "settings": asdict(settings)}
    write_json(folder / run_folder.RESULT_FILE, result)
    if settings.episodes:
        print_scores(scores, own_reward=bool(dreams and dreams.has_own_reward))
        if settings.video:
            write_video(folder / "video.mp4", film(scores), fps)
    print(f"Trained for {monitor.standing.steps:,} steps in {monitor.standing.seconds:.0f} s. Saved in {folder}")
    return result


def _learn(model: DevicePPO, monitor: Monitor, settings: TrainSettings) -> None:
    assert settings.steps is not None
    steps_done = monitor.standing.steps
    model.lr_schedule = lambda _: settings.learning_rate * (1 - monitor.done)
    model.set_logger(Logger(None, []))  # the monitor passes its records on, at the step that they belong to
    # A resumed run must not replay the episodes that it began with, nor any run those that score it.
    model.set_random_seed(int(np.random.SeedSequence([settings.seed, steps_done, 1]).generate_state(1)[0]))
    with deferred_interrupt() as monitor.interrupt:
        model.learn(settings.steps - steps_done, monitor, log_interval=sys.maxsize, reset_num_timesteps=False)
        monitor.save()
    if monitor.interrupt.is_set():
        print(f"Saved at {monitor.standing.steps:,} steps. To continue, pass --resume --out {monitor.folder}")
        raise KeyboardInterrupt


def _hardware(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else f"{os.cpu_count()} CPU cores"
