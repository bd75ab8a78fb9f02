"""A training run, from settings to result.json."""

import math
import sys
from contextlib import ExitStack, closing
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.vector import SyncVectorEnv, VectorEnv
from gymnasium.wrappers import TransformObservation
from stable_baselines3.common.logger import Logger

from agents.games import BUNDLED, BUNDLED_ID, Game, choose_game
from agents.policy import PadPolicy
from agents.policy.files import is_gaussian, load_policy, save_policy
from agents.ppo import DevicePPO
from agents.scoring.dream import Dreams, choose_tasks
from agents.scoring.report import film, print_scores
from agents.scoring.scores import Arena, Scores
from agents.settings import TrainSettings, portable_names
from agents.training import folder as run_folder
from agents.training.cloning import CloneRecipe, clone_footage
from agents.training.monitor import Monitor
from agents.vec_env import SB3VecEnv
from agents.view import VIEW_SIZE, VIEW_SPACE, AgentView
from scope_env.spaces import observation_space
from world_model.data.reading import Habitat, Reading, joined_readings
from world_model.media.animation import write_video
from world_model.media.framing import Fit
from world_model.runtime.cli import deferred_interrupt
from world_model.runtime.cores import usable_cores
from world_model.runtime.devices import compute_dtype, resolve_device
from world_model.runtime.display import display, say
from world_model.runtime.errors import InputError
from world_model.runtime.files import write_json
from world_model.runtime.folders import claimed, portable, save_settings
from world_model.runtime.hub import CLONE_FILE
from world_model.runtime.memory import require_room
from world_model.training.batches.corpus import Corpus

# A small world's dream and a minibatch's activations, by the precision that the device computes in.
BYTES_PER_ENV = {torch.bfloat16: 1_500_000, torch.float32: 2_900_000}
DREAMED_ASIDE = 0.25  # of the scored episodes. Beside a real score the dream's says little, and a CPU dreams slowly.
VALUE_ONLY_ROLLOUTS = 3  # The clone's value is of the footage, and must fit the dream before it may steer.


def make_ppo(envs: VectorEnv, settings: TrainSettings, gaussian: bool = False, reward_unit: float = 1.0) -> DevicePPO:
    """The project's PPO on a same-step vector env. `settings` must have been through `with_defaults`."""
    device = resolve_device(settings.device)
    recipe: dict[str, Any] = {
        name: getattr(settings, name)
        for name in ("learning_rate", "batch_size", "gamma", "gae_lambda", "clip_range", "seed")
    }
    recipe |= {"n_steps": settings.rollout_steps, "n_epochs": settings.epochs, "ent_coef": settings.entropy}
    recipe |= {"rollout_buffer_kwargs": {"mirrors": settings.mirror}}
    options = {"gaussian": gaussian, "optimizer_kwargs": {"weight_decay": settings.weight_decay}}
    env = SB3VecEnv(AgentView(envs, device, settings.death_cost, reward_unit))
    return DevicePPO(PadPolicy, env, device=device, policy_kwargs=options, **recipe)


def train(settings: TrainSettings) -> dict[str, Any]:
    """Trains, scores and reports. Returns what it writes to result.json; the policy is in the folder `out` there."""
    if settings.resume:
        settings = run_folder.resumed(settings)
    else:
        run_folder.refuse_used(settings.out)
    device = resolve_device(settings.device)
    on_gpu = device.type != "cpu"
    dreams = None if settings.real else Dreams(settings, device, settings.with_defaults(on_gpu, True).envs or 0)
    settings = settings.with_defaults(
        on_gpu,
        has_clone=bool(dreams and dreams.clone_file) or (settings.resume and not settings.plain),
        is_bundled_game=bool(dreams and dreams.world.config.is_of_bundled_game),
    )
    arena = _arena(settings, dreams)
    with ExitStack() as stack:
        envs = stack.enter_context(closing(_training_envs(settings, arena)))
        is_new = settings.out is None or not (settings.out / run_folder.CHECKPOINT_FILE).exists()
        first = load_policy(settings.init)[0] if settings.init and is_new else None
        if settings.footage and is_new and dreams:
            _require_same_game(Corpus(settings.footage, ()), dreams)
        # Only now, so that bad settings leave nothing behind.
        folder = settings.out or run_folder.new_folder()
        stack.enter_context(claimed(folder))
        if not settings.resume:
            run_folder.refuse_used(folder)  # another run may have come and gone meanwhile
        settings, bar = replace(settings, out=folder), stack.enter_context(display())
        save_settings(folder, portable_names(settings) | {"resume": False})
        clone = _clone(settings, dreams, folder, device)
        model = _begin(envs, settings, dreams, first, clone)
        monitor = stack.enter_context(closing(Monitor(settings, model, arena, bar)))
        start = "from nothing" if first is clone is None else "from the clone" if first is None else "from --init"
        say(
            f"Training on {', '.join(arena.tasks)} with {settings.envs} envs on {device}, "
            f"{start if is_new else 'resumed'}."
        )
        say(f"Curves and animations: tensorboard --logdir {folder}")
        monitor.save()  # also because a kill may have come between the last checkpoint and its policy file
        if monitor.done < 1:
            _learn(model, monitor, settings)

        scores = Scores()
        if settings.episodes:
            bar.reset(monitor.line, description=f"Playing {settings.episodes} episodes a task", start=False)
            scores = arena.compare(monitor.policy, clone, settings.episodes)
            monitor.record(scores)
        result = scores.summary() | asdict(monitor.standing) | {"hardware": hardware(device)}
        result |= {"out": folder, "settings": portable_names(settings)}
        write_json(folder / run_folder.RESULT_FILE, portable(result, folder))
        if settings.episodes:
            print_scores(scores, arena)
            if settings.video:
                write_video(folder / "video.mp4", film(scores), monitor.policy.habitat.fps)
    say(f"Trained for {monitor.standing.steps:,} steps in {monitor.standing.seconds:.0f} s. Saved in {folder}")
    return result | {"out": str(folder), "settings": asdict(settings)}


def hardware(device: torch.device) -> str:
    cores = f"{usable_cores()} CPU core{'s' * (usable_cores() > 1)}"
    return torch.cuda.get_device_name(device) if device.type == "cuda" else cores


def _arena(settings: TrainSettings, dreams: Dreams | None) -> Arena:
    game = choose_game(
        settings.game or (None if dreams else BUNDLED), bool(dreams and dreams.world.config.is_of_bundled_game)
    )
    if game and dreams and settings.game:
        game.try_out(dreams.habitat.fps)
    tasks = dreams.tasks if dreams else choose_tasks(settings.task, (game and game.tasks) or ("default",), ())
    if (settings.envs or 0) < len(tasks):
        raise InputError(f"--envs must be at least {len(tasks)}, one for each task, got {settings.envs}")
    arena = Arena(dreams, game, tasks, settings.seed)
    is_aside = dreams and dreams.world.device.type == "cpu" and arena.real_tasks and not dreams.has_own_reward
    return replace(arena, dream_share=DREAMED_ASIDE) if is_aside else arena


def _training_envs(settings: TrainSettings, arena: Arena) -> VectorEnv:
    assert settings.envs is not None
    if arena.dreams:
        world = arena.dreams.world
        views = (settings.rollout_steps or 0) * (2 if settings.mirror else 1)
        bytes_per_env = BYTES_PER_ENV[compute_dtype(world.device)] + views * math.prod(VIEW_SPACE.shape)
        require_room(settings.envs, bytes_per_env, world.config.frame_size, world.device)
        return arena.dreams.make(settings.envs, settings.dream_length or 0, settings.starts)
    assert arena.game is not None
    if arena.game.tasks:
        return gymnasium.make_vec(BUNDLED_ID, settings.envs, task=arena.tasks, autoreset_mode="SameStep")
    return SyncVectorEnv([partial(_at_view_size, arena.game)] * settings.envs, autoreset_mode="SameStep")


def _at_view_size(game: Game) -> gymnasium.Env:
    return TransformObservation(game.make("", False), Fit(size=VIEW_SIZE), observation_space(VIEW_SIZE))


def _require_same_game(corpus: Corpus, dreams: Dreams) -> None:
    config = dreams.world.config
    if abs(corpus.fps / config.fps - 1) > 0.01:
        raise InputError(
            f"--footage has {corpus.fps:g} frames a second, and the world {config.fps:g}: prepare it at that rate"
        )
    joined_readings([config.reading, corpus.reading])


def _clone(settings: TrainSettings, dreams: Dreams | None, folder: Path, device: torch.device) -> PadPolicy | None:
    """The run keeps a copy, so that it resumes and is scored the same whatever becomes of its world's."""
    if settings.plain or dreams is None:
        return None
    if not (kept := folder / CLONE_FILE).exists():
        if settings.footage:
            recipe = CloneRecipe(gamma=settings.gamma or 0, death_cost=settings.death_cost)
            clone = clone_footage(settings.footage, device, settings.seed, recipe)
        else:
            clone = load_policy(dreams.clone_file or kept)[0]
        save_policy(clone, kept, {"dream": settings.dream_notes()})
    return load_policy(kept)[0].to(device)


def _begin(
    envs: VectorEnv, settings: TrainSettings, dreams: Dreams | None, first: PadPolicy | None, clone: PadPolicy | None
) -> DevicePPO:
    assert settings.out is not None
    checkpoint, first = settings.out / run_folder.CHECKPOINT_FILE, first or clone
    gaussian = is_gaussian(checkpoint) if checkpoint.exists() else first is not None and first.gaussian
    model = make_ppo(envs, settings, gaussian, dreams.reward_unit if dreams else 1.0)
    policy = model.policy
    assert isinstance(policy, PadPolicy)
    if first is not None and not checkpoint.exists():
        policy.take_from(first)
    policy.temperature = settings.temperature or 1.0
    if dreams is not None:
        policy.settle(dreams.habitat)
    else:
        fps = envs.metadata.get("render_fps") or Habitat().fps
        policy.settle(Habitat(Reading(bundled_game=settings.game is None), VIEW_SIZE, fps))
    if clone is not None and not gaussian:
        value_only_steps = VALUE_ONLY_ROLLOUTS * model.n_steps * model.n_envs * (settings.init is None)
        model.hold_near(clone, settings.pull or 0.0, settings.walking_pull or 0.0, value_only_steps)
    return model


def _learn(model: DevicePPO, monitor: Monitor, settings: TrainSettings) -> None:
    assert settings.steps is not None
    steps_done, rate = monitor.standing.steps, settings.learning_rate or 0
    model.lr_schedule = lambda _: rate * (1 - monitor.done)
    model.set_logger(Logger(None, []))  # the monitor passes its records on, at the step that they belong to
    # A resumed run must not replay the episodes that it began with, nor any run those that score it.
    model.set_random_seed(int(np.random.SeedSequence([settings.seed, steps_done, 1]).generate_state(1)[0]))
    with deferred_interrupt() as monitor.interrupt:
        model.learn(settings.steps - steps_done, monitor, log_interval=sys.maxsize, reset_num_timesteps=False)
        monitor.save()
    if monitor.interrupt.is_set():
        raise KeyboardInterrupt(
            f"Saved at {monitor.standing.steps:,} steps. To continue, pass --resume --out {settings.out}"
        )
