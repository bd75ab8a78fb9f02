"""The stages of `learn.py`, and how its time is shared among them.

DIR/store/                 the prepared footage
DIR/training/              the world's curves, and its checkpoints until it is done
DIR/studied.safetensors    the policy that studying the footage gave, if that has rewards or deaths
DIR/world/                 the world, with the policy that PPO begins from as its clone
DIR/agent/                 the PPO run
DIR/policy.safetensors     the result, beside clone.safetensors, result.json, report.md and its pictures
"""

import math
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import torch

from agents.games import choose_game
from agents.learning.report import outcome_in_words, write_report
from agents.learning.settings import LearnSettings
from agents.policy.files import POLICY_FILE, load_policy, save_policy
from agents.scoring.dream import Dreams
from agents.scoring.report import print_scores
from agents.scoring.scores import Arena
from agents.settings import DreamSettings, TrainSettings, portable_names
from agents.training import train as train_agent
from agents.training.cloning import clone_footage
from agents.training.folder import RESULT_FILE
from agents.training.run import hardware
from agents.training.study import GAMMA, study_footage
from world_model import load_world
from world_model.data import Store, is_held_out
from world_model.data.prepare import PrepareSettings, ReadingSettings, prepare
from world_model.evaluation.dreamer import Dreamer
from world_model.evaluation.fidelity import show_rollouts
from world_model.evaluation.reel import load_reel
from world_model.evaluation.settings import EvaluateSettings
from world_model.evaluation.verdict import GOOD, in_words, judge, too_little
from world_model.loading import read_config
from world_model.runtime.cores import usable_cores
from world_model.runtime.devices import resolve_device
from world_model.runtime.display import display, say
from world_model.runtime.files import atomic, read_json, write_json
from world_model.runtime.folders import SETTINGS_FILE, as_path, portable, read_settings, resumable
from world_model.runtime.hub import CLONE_FILE, locate
from world_model.training.presets import PRESETS, PresetName
from world_model.training.settings import WorldSettings
from world_model.training.train import train as train_world

STAGES = ("prepare", "clone", "study", "world", "verdict", "agent", "report")
PROGRESS_FILE, STUDIED_FILE = "progress.json", "studied.safetensors"
FREE_ON_RESUME = {"out", "minutes", "game", "episodes", "device"}
# Of the time that is left when the stage begins.
CLONE_SHARE, STUDY_SHARE, WORLD_SHARE = 0.2, 0.75, 0.8
SCORING_SHARE, LONGEST_SCORING = 0.15, 180  # of the whole, and in seconds
SLACK_SECONDS = 6  # for saving, and for Python to end
# The footage that is read, for each second of the run. With more, reading and encoding would leave no time to learn.
FRAMES_A_SECOND, FEWEST_FRAMES = 300, 20_000
ENCODED_A_SECOND, VERDICT_SECONDS = 5000, 13  # on one core: what no schedule can shrink
LEARNED_CODEC_A_SECOND, BUSY_CORES = 180, 4  # frames with their mirror images, on each of at most so many cores
MOST_PASSES = 150  # of a moving world over its footage, beyond which it only learns that by heart
# The bundled world is adapted in this many steps for each square root of a frame. From nothing it takes twice that.
STEPS_A_ROOT, CODEC_STEPS, GPU_CLIPS = 12.5, 2500, {"batch_size": 32}
# A CPU has time for few frames, so it takes them in small steps on short clips.
CPU_CLIPS, CPU_STEPS_A_STEP = {"batch_size": 16, "clip_length": 4}, 8
FEWEST_ADAPTING_MINUTES = 2  # of a CPU. In less, only a moving world shows anything of the game.
MOVING_DREAM, DRAWN_DREAM = 4, 8  # steps, for as long as each kind of world holds its picture
MOST_AGENT_STEPS, GPU_ENVS = 10**6, 1024  # Longer runs find the world's faults.
# How hard PPO is held to the clone in a world that is barely good, and in one that passes every check.
TIGHTEST_PULL, LOOSEST_PULL = 0.2, 0.1


def learn(settings: LearnSettings, began: float | None = None) -> dict[str, Any]:
    """Runs the stages that are not done yet. Returns what it writes to result.json."""
    began, out = began or time.monotonic(), settings.out
    device = resolve_device(settings.device)
    if settings.game is not None and (game := choose_game(settings.game, False)):
        game.try_out(settings.fps)
    saved = portable_names(settings) | {"footage": as_path(settings.footage)}
    # Until the clone is made, nothing depends on how the footage was read, so a mistake there can be mended in place.
    free = FREE_ON_RESUME if (out / CLONE_FILE).exists() else saved.keys()
    # No stage runs for long enough to repay compiling, and `--minutes` could not bound that.
    with resumable(out, saved, free), display() as bar, torch.compiler.set_stance("force_eager"):
        run, line = _Run(settings, device, began), bar.add_task("", total=len(STAGES))
        for number, stage in enumerate(STAGES):
            bar.update(line, completed=number, description=f"Stage {number + 1} of {len(STAGES)}: {stage}")
            if not run.is_done(stage):
                with run.timing(stage) as found:
                    found.update(getattr(run, stage)() or {})
    return read_json(out / RESULT_FILE)


def pull_for(trust: float) -> float:
    return float(TIGHTEST_PULL * (LOOSEST_PULL / TIGHTEST_PULL) ** ((trust - GOOD) / (1 - GOOD)))


def dream_training(learned: Path, out: Path, trust: float, steps: int, device: str = "auto") -> TrainSettings:
    """PPO as `learn.py` runs it in the world of the folder `learned`."""
    recipe: dict[str, Any] = {"gamma": GAMMA, "learning_rate": 3e-4, "temperature": 1}
    recipe |= dict.fromkeys(("pull", "walking_pull"), pull_for(trust))
    recipe |= {"device": device, "envs": None if resolve_device(device).type == "cpu" else GPU_ENVS}
    moves = read_json(learned / "world" / "transformer" / "config.json")["mover_width"]
    where: dict[str, Any] = {"starts": learned / "store", "dream_length": MOVING_DREAM if moves else DRAWN_DREAM}
    return TrainSettings(
        "all", str(learned / "world"), steps=steps, out=out, episodes=0, evaluations=0, **recipe, **where
    )


class _Run:
    """A method for each stage. What it returns is kept in `progress`, with the seconds that it took."""

    def __init__(self, settings: LearnSettings, device: torch.device, began: float) -> None:
        self.settings, self.out, self.device, self.on_cpu = settings, settings.out, device, device.type == "cpu"
        path = self.out / PROGRESS_FILE
        self.progress: dict[str, dict[str, Any]] = read_json(path) if path.exists() else {}
        self.progress.pop("report", None)
        self.last, self.seconds = began, 60 * settings.minutes
        self.verdict_share = min(1, self.seconds / 120)
        self.scoring_seconds = (
            min(LONGEST_SCORING, SCORING_SHARE * self.seconds) if settings.game else min(30, 0.05 * self.seconds)
        )

    @property
    def spent(self) -> float:
        return sum(stage["seconds"] for stage in self.progress.values()) + time.monotonic() - self.last

    @property
    def left(self) -> float:
        """Seconds for learning."""
        frames = self.progress["prepare"]["frames"]
        chores = {"world": frames / ENCODED_A_SECOND, "verdict": VERDICT_SECONDS * self.verdict_share}
        ahead = sum(seconds for stage, seconds in chores.items() if stage not in self.progress)
        return max(1.0, self.seconds - self.spent - ahead - self.scoring_seconds - SLACK_SECONDS)

    @property
    def has_outcomes(self) -> bool:
        return bool(self.progress["prepare"]["payments"] or self.progress["prepare"]["deaths"])

    @property
    def undreamed(self) -> Path:
        """The best policy that needs no world."""
        return self.out / (STUDIED_FILE if self.has_outcomes else CLONE_FILE)

    def is_done(self, stage: str) -> bool:
        """The footage is looked at again until the clone has been made of it."""
        return stage in self.progress and (stage != "prepare" or (self.out / CLONE_FILE).exists())

    @contextmanager
    def timing(self, stage: str) -> Iterator[dict[str, Any]]:
        found: dict[str, Any] = {}
        yield found
        self.progress[stage], self.last = found | {"seconds": time.monotonic() - self.last}, time.monotonic()
        write_json(self.out / PROGRESS_FILE, self.progress)

    def prepare(self) -> dict[str, Any]:
        reading = {field.name: getattr(self.settings, field.name) for field in fields(ReadingSettings)}
        settings = PrepareSettings(self.settings.footage, self.out / "store", fps=self.settings.fps, **reading)
        summary = prepare(settings, max(FEWEST_FRAMES, FRAMES_A_SECOND * self.seconds))
        if self.spent > self.seconds / 2:
            say(
                f"Warning: preparing took {self.spent:.0f} of the {self.seconds:.0f} seconds. With more --minutes, "
                "more is learned."
            )
        notes = [*summary.notes(), *(f"Warning: {warning}." for warning in summary.warnings())]
        notes += [f"Skipped {damage}" for damage in summary.findings.damaged]
        if unread := summary.findings.unread:
            notes.append(f"Left unread: {unread:,} recordings. A new run with more --minutes learns from more of them.")
            say(notes[-1])
        return {"notes": notes, **{name: summary.total(name) for name in ("frames", "payments", "deaths")}}

    def clone(self) -> None:
        clone = clone_footage([self.out / "store"], self.device, self.settings.seed, seconds=CLONE_SHARE * self.left)
        save_policy(clone, self.out / CLONE_FILE, {"dream": {"world": self.out / "world"}})

    def study(self) -> None:
        if self.has_outcomes:
            studied = study_footage([self.out / "store"], self.device, self.settings.seed, STUDY_SHARE * self.left)
            save_policy(studied, self.out / STUDIED_FILE, {"dream": {"world": self.out / "world"}})

    def world(self) -> None:
        training, world = self.out / "training", self.out / "world"
        if not (training / "world").exists() and not world.exists():
            train_world(self._world_settings(training))
        if not world.exists():
            (training / "world").rename(world)
        with atomic(world / CLONE_FILE) as partial:
            shutil.copyfile(self.undreamed, partial)

    def verdict(self) -> dict[str, Any]:
        world, store = load_world(self.out, self.device), self.out / "store"
        split = "eval" if any(map(is_held_out, Store(store).clips)) else None
        reel = load_reel(str(store), split, (), world.config, self.settings.seed)
        dreamer = Dreamer(world, reel, EvaluateSettings(str(store), seed=self.settings.seed))
        with torch.no_grad():
            show_rollouts(dreamer, self.out)
            verdict = judge(dreamer, share=self.verdict_share) if split else too_little(0)
        say(in_words(verdict), *verdict["reasons"])
        return verdict

    def agent(self) -> dict[str, Any]:
        trust = self.progress["verdict"]["trust"]
        dreams = self.has_outcomes and trust >= GOOD
        figures = self._improve(self.out / "agent", trust) if dreams else {"steps": 0, "pull": None}
        policy, _ = load_policy(self.out / "agent" if dreams else self.undreamed)
        save_policy(policy, self.out / POLICY_FILE, {"dream": {"world": self.out / "world", "task": "all"}})
        return figures | {"is_clone": not self.has_outcomes}

    def report(self) -> None:
        settings, agent = self.settings, self.progress["agent"]
        dreams = Dreams(
            DreamSettings("all", str(self.out / "world")), self.device, settings.episodes, needs_reward=False
        )
        # A dream's score says little, so it gets little of the time.
        dreams.episode_steps = int(min(max(self.scoring_seconds, 4), 128))
        game = choose_game(settings.game, dreams.world.config.is_of_bundled_game)
        arena = Arena(dreams if self.has_outcomes else None, game, dreams.tasks, settings.seed)
        policy, clone = (load_policy(self.out / name)[0].to(self.device) for name in (POLICY_FILE, CLONE_FILE))
        seconds = 0.8 * max(self.scoring_seconds, self.seconds - self.spent - SLACK_SECONDS)
        scores = arena.compare(policy, None if agent["is_clone"] else clone, settings.episodes, seconds)
        for players in scores.played.values() if agent["is_clone"] else ():
            players |= {"clone": players["real"]} if "real" in players else {}
        verdict = {name: value for name, value in self.progress["verdict"].items() if name != "seconds"}
        result = scores.summary() | {
            "world": verdict,
            **agent,
            "seconds": self.spent,
            "hardware": hardware(self.device),
        }
        result |= {"stage_seconds": {name: stage["seconds"] for name, stage in self.progress.items()}}
        result |= {"settings": portable_names(settings) | {"footage": as_path(settings.footage)}}
        write_json(self.out / RESULT_FILE, portable(result, self.out))
        write_report(self.out, result, scores, arena, self.progress["prepare"]["notes"])
        if scores.played:
            print_scores(scores, arena)
        say(
            outcome_in_words(result),
            f"The report: {self.out / 'report.md'}. The agent: PolicyPlayer({str(self.out)!r})",
        )

    def _improve(self, folder: Path, trust: float) -> dict[str, Any]:
        if (folder / SETTINGS_FILE).exists():
            settings = TrainSettings(out=folder, resume=True, device=self.settings.device)
        else:
            settings = dream_training(self.out, folder, trust, MOST_AGENT_STEPS, self.settings.device)
            settings = replace(settings, minutes=max(1, self.left - 3) / 60, seed=self.settings.seed)
        return {"steps": train_agent(settings)["steps"], "pull": pull_for(trust)}

    def _world_settings(self, folder: Path) -> WorldSettings:
        """A run that has begun keeps its size and schedule, whatever device and time are left."""
        begun = read_settings(folder / SETTINGS_FILE) if (folder / SETTINGS_FILE).exists() else {}
        frames, seconds = self.progress["prepare"]["frames"], WORLD_SHARE * self.left
        encoding = self.on_cpu * frames / (LEARNED_CODEC_A_SECOND * min(usable_cores(), BUSY_CORES))
        drawing_seconds = min(seconds, self.left - encoding)
        base, scenes = read_config(locate("bundled"))[0], {info.scene for info in Store(self.out / "store").clips}
        # Under one of its own scenes' names, the footage would be taken for more of the bundled game.
        adapts = math.isclose(self.settings.fps, base.fps) and scenes.isdisjoint(base.tasks)
        draws = not self.on_cpu or (adapts and drawing_seconds >= 60 * FEWEST_ADAPTING_MINUTES)
        preset: PresetName = begun.get("preset") or ("bundled" if draws else "moving")
        recipe, minutes = PRESETS[preset], begun.get("minutes") or (drawing_seconds if draws else seconds) / 60
        schedule: dict[str, Any] = {"steps": MOST_PASSES * frames // (recipe.cpu_batch_size * recipe.clip_length) + 1}
        if preset != "moving":
            on_cpu = begun["clip_length"] == CPU_CLIPS["clip_length"] if begun else self.on_cpu
            steps = STEPS_A_ROOT * (2 - adapts) * frames**0.5 * (CPU_STEPS_A_STEP if on_cpu else 1)
            schedule = {"steps": math.ceil(steps), "codec_steps": CODEC_STEPS, "init": "bundled" if adapts else None}
            schedule |= CPU_CLIPS if on_cpu else GPU_CLIPS
        return WorldSettings(
            (self.out / "store",),
            folder,
            preset=preset,
            **schedule,
            minutes=minutes,
            previews=int(self.seconds > 120),
            checkpoint_seconds=30,
            device=self.settings.device,
            seed=self.settings.seed,
        )
