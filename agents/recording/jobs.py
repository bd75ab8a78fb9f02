"""Records the real game into a store, on all cores.

Each scene's frames are cut into jobs, and a job plays episodes until it has its frames. An episode depends only on
its name, so the result is the same for any number of workers, and a stopped run goes on where its clips end.
"""

import hashlib
import math
import multiprocessing
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate, pairwise
from pathlib import Path

from filelock import FileLock, Timeout
from rich.progress import MofNCompleteColumn, Progress

from agents.recording.worker import Job, play_job, start_worker
from scope_env import TASKS
from scope_env.real.scenes import LEVELS, check_scene
from world_model.data import ClipInfo, Store
from world_model.data.store import stored_names

JOB_FRAMES = 2000  # about a second's work, which bounds the wait for the last worker
TRAINING_LEVELS = LEVELS[:12]
MAX_FRAMES = 10**9


@dataclass(frozen=True)
class RecordSettings:
    """Record the real game, played by a mix of scripted, noisy and random players. Run it again to resume."""

    out: Path = Path("runs/recording")
    """The store to write."""
    frames: int = 500_000
    """How many frames the store should hold from this seed and policy."""
    scenes: tuple[str, ...] = (*(f"{task}=3" for task in TASKS), "levels=1")
    """Tasks and levels (map01 to map32), each as NAME or NAME=WEIGHT. `levels` stands for map01 to map12."""
    seed: int = 0
    """Another seed adds other episodes to the same store."""
    workers: int | None = None
    """Processes to play in. Default: one a core."""
    policy: Path | None = None
    """A trained agent's folder or weights file. It then plays most episodes of the tasks."""


def record(settings: RecordSettings) -> Store:
    """Plays until the store holds `settings.frames` frames of this seed and policy, and returns it."""
    from scope_env.real.worker import usable_cores

    workers = usable_cores() if settings.workers is None else settings.workers
    if not 1 <= settings.frames <= MAX_FRAMES or workers < 1:
        raise ValueError(f"Expected 1 to {MAX_FRAMES:,} frames and at least one worker")
    quotas, series = frames_by_scene(settings.scenes, settings.frames), _series(settings)
    settings.out.mkdir(parents=True, exist_ok=True)
    with _sole_recorder(settings.out, series):
        jobs = _missing_jobs(series, quotas, _clips_in(settings.out))
        if jobs:
            _run(jobs, settings, min(workers, len(jobs)))
    return Store(settings.out)


def frames_by_scene(scenes: tuple[str, ...], frames: int) -> dict[str, int]:
    """Shares out exactly `frames` among NAME[=WEIGHT] entries."""
    weights: dict[str, float] = {}
    for entry in scenes:
        name, _, text = entry.partition("=")
        try:
            weight = float(text or 1)
        except ValueError:
            weight = math.nan
        if not 0 < weight < math.inf:
            raise ValueError(f"Expected a scene as NAME or NAME=WEIGHT with a positive weight, got {entry!r}")
        group = TRAINING_LEVELS if name == "levels" else (name,)
        for scene in group:
            check_scene(scene)
            weights[scene] = weights.get(scene, 0) + weight / len(group)
    if not weights:
        raise ValueError("Expected at least one scene")
    totals = list(accumulate(weights.values(), initial=0))
    edges = [round(frames * total / totals[-1]) for total in totals]
    return {scene: stop - start for scene, (start, stop) in zip(weights, pairwise(edges), strict=True)}


def _series(settings: RecordSettings) -> str:
    """What the names of this run's clips begin with. A policy is known by its weights, since folders get reused."""
    if settings.policy is None:
        return f"seed{settings.seed}"
    weights = settings.policy / "policy.safetensors" if settings.policy.is_dir() else settings.policy
    return f"seed{settings.seed}-policy{hashlib.sha256(weights.read_bytes()).hexdigest()[:8]}"


@contextmanager
def _sole_recorder(store: Path, series: str) -> Iterator[None]:
    """Two runs of one series would each record the same missing episodes."""
    try:
        with FileLock(store / f".{series}.lock", blocking=False):
            yield
    except Timeout:
        raise FileExistsError(f"Another process is recording the same episodes into {store}") from None


def _clips_in(store: Path) -> list[ClipInfo]:
    return Store(store).clips if stored_names(store) else []


def _missing_jobs(series: str, quotas: dict[str, int], clips: list[ClipInfo]) -> list[Job]:
    """The work left, with the scenes interleaved so that a run stopped early has the same mix."""
    recorded: Counter[str] = Counter()
    next_episode: Counter[str] = Counter()
    for clip in clips:
        job, _, episode = clip.name.rpartition("/")
        if job.startswith(f"{series}/"):
            recorded[job] += clip.length
            next_episode[job] = max(next_episode[job], int(episode) + 1)
    jobs = []
    for scene, quota in quotas.items():
        for number, first in enumerate(range(0, quota, JOB_FRAMES)):
            name = f"{series}/{scene}/{number:05}"
            if (missing := min(JOB_FRAMES, quota - first) - recorded[name]) > 0:
                jobs.append(((first + JOB_FRAMES / 2) / quota, Job(name, scene, missing, next_episode[name])))
    return [job for _, job in sorted(jobs)]


def _run(jobs: list[Job], settings: RecordSettings, workers: int) -> None:
    # Not forked: the caller may hold threads or a CUDA context.
    context = multiprocessing.get_context("spawn")
    lifeline, our_end = context.Pipe(duplex=False)
    pool = ProcessPoolExecutor(workers, context, start_worker, (lifeline,))
    try:
        with Progress(*Progress.get_default_columns(), MofNCompleteColumn()) as progress:
            done = settings.frames - sum(job.frames for job in jobs)
            bar = progress.add_task("Recording", total=settings.frames, completed=max(done, 0))
            frames = {pool.submit(play_job, settings.out, settings.policy, job): job.frames for job in jobs}
            for finished in as_completed(frames):
                finished.result()
                progress.advance(bar, frames[finished])
        pool.shutdown()
    except BrokenExecutor as error:
        raise ChildProcessError("A recording process was killed. Run the same command again to resume") from error
    finally:
        our_end.close()  # after an error or Ctrl-C, there is no reason to wait for jobs: the store survives a kill
        pool.shutdown()
