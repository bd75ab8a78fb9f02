"""PPO end to end, at its settings for any world: acting, stepping the dream, advantages and updates."""

from collections.abc import Iterator
from functools import partial

from stable_baselines3 import PPO
from stable_baselines3.common.logger import Logger

from agents.policy.network import PadPolicy
from agents.scoring.dream import Dreams
from agents.settings import TrainSettings
from agents.training.run import make_ppo
from benchmarks.harness import timing
from benchmarks.harness.job import Bench, Job, Row
from benchmarks.harness.settings import Settings


def jobs(settings: Settings, on_gpu: bool) -> dict[str, Job]:
    return {"PPO": compare}


def compare(bench: Bench) -> Iterator[Row]:
    """Both have the same network, env and batch sizes. Stock SB3 takes every step through NumPy."""
    device, size = bench.device, 2 if bench.settings.tiny else None
    settings = TrainSettings(world=bench.settings.world, device=str(device), envs=size).with_defaults(bench.on_gpu)
    assert settings.envs is not None
    ours = make_ppo(Dreams(settings, device, settings.envs).make(settings.envs, settings.dream_length or 0), settings)
    assert ours.env is not None
    stock = PPO(PadPolicy, ours.env, ours.learning_rate, ours.n_steps, ours.batch_size, ours.n_epochs, device=device)
    steps, rollouts = ours.n_steps * ours.n_envs, {}
    for name, model in (("DevicePPO", ours), ("stock SB3 PPO", stock)):
        model.set_logger(Logger(None, []))
        rollouts[name] = partial(model.learn, steps, log_interval=None, reset_num_timesteps=False)  # type: ignore[arg-type]
        rollouts[name]()
    rollouts["DevicePPO"]()  # The graph that values the end of a rollout is captured last.
    bench.wait_for_quiet()
    for name, rollout in rollouts.items():
        seconds = timing.latencies(rollout, device, 2 * bench.settings.seconds, at_least=1)
        yield Row(f"{ours.n_envs:,} envs", name, {"steps/s": steps / seconds.mean()})
    if bench.settings.profile:
        timing.print_profile("A rollout and its updates", rollouts["DevicePPO"], device)
