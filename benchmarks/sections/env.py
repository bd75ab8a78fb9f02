"""The dream through each public interface, with decoding and restarts included, under uniform random input."""

import gc
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import torch

from benchmarks.harness import timing
from benchmarks.harness.baselines import Way, computing, ways
from benchmarks.harness.job import Bench, Job, Row
from benchmarks.harness.settings import Settings
from world_model.loading import load_world
from world_model.pad import CONTROLS
from world_model.runtime.graphs import WARM_UP_CALLS
from world_model.world import World

DREAM = "scope_env:ScopeFPS-v0"
GPU_SIZES, CPU_SIZES = (1, 8, 64, 512, 2048, 8192), (1, 8, 64, 256)
BASELINE_SIZES = (1, 2048)  # a single env, and what PPO steps


class Driver(NamedTuple):
    step: timing.Call
    reset: timing.Call


def jobs(settings: Settings, on_gpu: bool) -> dict[str, Job]:
    sizes = settings.envs or (GPU_SIZES if on_gpu else CPU_SIZES)
    pairs = [(Way.DEFAULT, size) for size in sizes]
    pairs += [(way, size) for way in ways(on_gpu)[1:] for size in settings.envs or BASELINE_SIZES]
    found: dict[str, Job] = {f"{size} envs, {way}": partial(dream, size, way) for way, size in pairs}
    return found if on_gpu else found | {"start": start}


def random_actions(*batch: int) -> np.ndarray:
    """Enough different steps of input to play through, over and over."""
    return np.random.default_rng(0).uniform(-1, 1, (61, *batch, len(CONTROLS))).astype(np.float32)


def drive_single(env: gymnasium.Env[Any, Any]) -> Driver:
    actions = cycle(random_actions())

    def step() -> None:
        _, _, terminated, truncated, _ = env.step(next(actions))
        if terminated or truncated:
            env.reset()

    env.reset(seed=0)
    return Driver(step, env.reset)


def drive_batch(envs: Any, device: torch.device | None = None) -> Driver:
    """For a Gymnasium or an SB3 vector env. With a `device`, the actions are tensors on it."""
    steps = random_actions(envs.num_envs)
    actions = cycle(steps if device is None else torch.from_numpy(steps).to(device))
    envs.reset()
    return Driver(lambda: envs.step(next(actions)), envs.reset)


def with_tensors(world: World, size: int) -> Driver:
    envs = gymnasium.make_vec(DREAM, size, world=world, tensors=True, autoreset_mode="SameStep")
    return drive_batch(envs, world.device)


def with_latents(world: World, size: int) -> Driver:
    envs = gymnasium.make_vec(DREAM, size, world=world, tensors=True, autoreset_mode="SameStep", observation="latents")
    return drive_batch(envs, world.device)


def with_numpy(world: World, size: int) -> Driver:
    return drive_batch(gymnasium.make_vec(DREAM, size, world=world))


def with_sb3(world: World, size: int) -> Driver:
    from agents.vec_env import SB3VecEnv

    return drive_batch(SB3VecEnv(gymnasium.make_vec(DREAM, size, world=world, autoreset_mode="SameStep")))


def with_make(world: World, size: int) -> Driver:
    return drive_single(gymnasium.make(DREAM, world=world))


def warmed(driver: Driver) -> Driver:
    for _ in range(WARM_UP_CALLS + 2):
        driver.step()
    return driver


def figures(driver: Driver, size: int, device: torch.device, seconds: float) -> dict[str, float]:
    rate = size * timing.calls_per_second(driver.step, device, seconds / 2)
    steps = 1000 * timing.latencies(driver.step, device, seconds / 2)
    resets = 1000 * timing.latencies(driver.reset, device, seconds / 10)
    found = {"envs": size, "steps/s": rate}
    for name, times in (("step", steps), ("reset", resets)):
        found[f"{name} ms"] = float(np.median(times))
        if len(times) >= 100:  # Fewer say nothing of the slowest hundredth.
            found[f"{name} p99 ms"] = float(np.percentile(times, 99))
    return found


def dream(size: int, way: Way, bench: Bench) -> Iterator[Row]:
    interfaces: dict[str, Callable[[World, int], Driver]] = {f"tensors, {way}": with_tensors}
    if way is Way.DEFAULT:
        interfaces = {"tensors": with_tensors, "NumPy": with_numpy, "SB3 adapter": with_sb3, "latents": with_latents}
        interfaces |= {"make": with_make} if size == 1 else {}
    with computing(way):
        world = load_world(bench.settings.world, bench.device)
        for make in interfaces.values():
            warmed(make(world, size))
            _release(bench)
        bench.wait_for_quiet()
        for name, make in interfaces.items():
            driver = warmed(make(world, size))
            found = figures(driver, size, bench.device, bench.settings.seconds)
            yield Row("dream", name, found | {"memory MB": timing.memory_mb(bench.device)})
            if bench.settings.profile and name == "tensors":
                timing.print_profile(f"A step of {size} envs", driver.step, bench.device)
            del driver
            _release(bench)


def _release(bench: Bench) -> None:
    """An env and its CUDA graph refer to each other, so only the collector frees them."""
    gc.collect()
    if bench.on_gpu:
        torch.cuda.empty_cache()


def start(bench: Bench) -> Iterator[Row]:
    """A new process, from its imports to the first frame."""
    script = f"import gymnasium; gymnasium.make({DREAM!r}, world={bench.settings.world!r}).reset()"
    bench.wait_for_quiet()
    began = time.perf_counter()
    subprocess.run([sys.executable, "-c", script], check=True)
    yield Row("new process", "import, make and first reset", {"seconds": time.perf_counter() - began})
