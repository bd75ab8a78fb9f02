"""Records the real game into a store, on all cores.

Each scene's frames are cut into jobs, and a job plays episodes until it has its frames. An episode depends only on
its name, so the result is the same for any number of workers, and a stopped run goes on where its clips end.
"""

import hashlib
import math
from collections import Counter
from dataclasses import dataclass
from itertools import accumulate, pairwise
from pathlib import Path

from agents.games import is_bundled
from agents.recording.worker import Cast, Job, Recorder
from scope_env import TASKS
from scope_env.real.scenes import LEVELS, check_scene
from world_model.data import ClipInfo, Store
from world_model.data.store import stored_names
from world_model.runtime.cores import usable_cores
from world_model.runtime.display import display
from world_model.runtime.errors import InputError, require_within
from world_model.runtime.folders import claimed
from world_model.runtime.pool import map_in_processes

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
    """Processes to play in. Default: one a core, or one for your own game."""
    policy: Path | None = None
    """A trained agent's folder or weights file. It then plays most episodes of the tasks."""
    game: str | None = None
    """Your game in place of the bundled one: a Gymnasium id, module:function or file.py:function."""
    player: Cast = "mixed"
    """middling is an unsteady script alone, without object masks: footage like a person's, to clone."""

    def __post_init__(self) -> None:
        require_within(self, 1, MAX_FRAMES, "frames", "workers")
        require_within(self, 0, math.inf, "seed")
        is_own = self.game is not None and not is_bundled(self.game)
        if self.player == "middling" and (is_own or self.policy):
            raise InputError("--player middling is a script for the bundled game, so --game and --policy do not apply")
        if is_own and self.scenes != RecordSettings.scenes and len(self.scenes) != 1:
            raise InputError("With --game, --scenes is the one name to give its clips")


def record(settings: RecordSettings) -> Store:
    """Plays until the store holds `settings.frames` frames of this seed and policy, and returns it."""
    recorder = Recorder(settings.out, settings.policy, settings.game, settings.player)
    if recorder.is_bundled:
        quotas = frames_by_scene(settings.scenes, settings.frames)
    else:
        quotas = {"default" if settings.scenes == RecordSettings.scenes else settings.scenes[0]: settings.frames}
    # A user's game may well allow only one copy of itself.
    workers, series = settings.workers or (usable_cores() if recorder.is_bundled else 1), _series(settings)
    # Two runs of one series would each record the same missing episodes. Other series may share the store.
    with claimed(settings.out, record=None, lock=f".{series}.lock"), display() as bar:
        jobs = _missing_jobs(series, quotas, _clips_in(settings.out))
        done = max(0, settings.frames - sum(job.frames for job in jobs))
        line = bar.add_task("Recording", total=settings.frames, completed=done)
        for frames in map_in_processes(recorder, jobs, min(workers, len(jobs))) if jobs else ():
            bar.advance(line, frames)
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
            raise InputError(f"Expected a scene as NAME or NAME=WEIGHT with a positive weight, got {entry!r}")
        group = TRAINING_LEVELS if name == "levels" else (name,)
        for scene in group:
            check_scene(scene)
            weights[scene] = weights.get(scene, 0) + weight / len(group)
    if not weights:
        raise InputError("Expected at least one scene")
    totals = list(accumulate(weights.values(), initial=0))
    edges = [round(frames * total / totals[-1]) for total in totals]
    return {scene: stop - start for scene, (start, stop) in zip(weights, pairwise(edges), strict=True)}


def _series(settings: RecordSettings) -> str:
    """What the names of this run's clips begin with. A policy is known by its weights, since folders get reused."""
    series = f"seed{settings.seed}" + "-middling" * (settings.player == "middling")
    if settings.game is not None and not is_bundled(settings.game):
        series += f"-game{hashlib.sha256(Path(settings.game).name.encode()).hexdigest()[:8]}"
    if settings.policy is None:
        return series
    weights = settings.policy / "policy.safetensors" if settings.policy.is_dir() else settings.policy
    return f"{series}-policy{hashlib.sha256(weights.read_bytes()).hexdigest()[:8]}"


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
