"""Rebuild the bundled world from nothing: python agents/build_world.py --help"""

import io
import math
import multiprocessing
import shutil
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agents.improve import ImproveSettings, improve
from agents.recording.jobs import RecordSettings, record
from scope_env import TASKS
from world_model.runtime.cli import run
from world_model.runtime.cores import usable_cores
from world_model.runtime.files import atomic, read_json, write_json
from world_model.runtime.folders import resumable
from world_model.runtime.hub import CLONE_FILE
from world_model.training.presets import PresetName
from world_model.training.settings import SteadySettings, WorldSettings


@dataclass(frozen=True)
class BuildSettings:
    """Record the game, train a world, close the loop, steady it and measure the result. Run it again to resume."""

    out: Path = Path("runs/build")
    """Gets a folder for each stage, and the result in world/."""
    first_frames: int = 600_000
    """Real frames of scripted, noisy and random play for the codec and flow matching."""
    more_frames: int = 1_800_000
    """Further ones, recorded while the GPU does that."""
    codec_steps: int = 12_000
    flow_minutes: float = 4.0
    """Training time of the codec and flow matching."""
    one_pass_minutes: float = 5.0
    """Training time of the energy score."""
    rounds: int = 1
    """Rounds of agents/improve.py, with the three options below."""
    agent_steps: int = 5_000_000
    round_frames: int = 500_000
    round_minutes: float = 2.5
    steadying_steps: int = SteadySettings.steps
    batch_size: int = 128
    """Clips in a step of the energy score, which draws each twice. Flow matching takes twice as many."""
    clone_frames: int = 96_000
    """Real frames of a middling script, which the world's clone imitates."""
    preset: PresetName = "bundled"
    dreams: int = 1024
    """Behind the figures on the world's card. The report's other checks shrink with it."""
    device: str = "auto"


def build(settings: BuildSettings) -> Path:
    with resumable(settings.out, vars(settings), free={"out", "rounds", "device"}):
        world = _build(settings)
        if not (world / CLONE_FILE).exists():
            add_clone(world, settings.out / "middling-recording", settings.clone_frames, settings.device)
    print(f"The world is in {world}. To ship it, put it in place of world_model/bundled.")
    return world


def add_clone(world: Path, store: Path, frames: int, device: str) -> None:
    """Of a middling script, and never of the full one or of an agent: PPO in the dream has to earn its score."""
    from agents.policy.files import save_policy
    from agents.training.cloning import clone_footage
    from world_model.runtime.devices import resolve_device

    record(RecordSettings(store, frames, TASKS, player="middling"))
    notes = {"dream": {"task": "all"}, "footage": {"player": "middling script", "frames": frames}}
    save_policy(clone_footage([store], resolve_device(device)), world / CLONE_FILE, notes)


def _build(settings: BuildSettings) -> Path:
    out, device, cache = settings.out, settings.device, settings.out / "cache"
    stores = out / "first-recording", out / "more-recording"
    shared: dict[str, Any] = {"steps": 10**6, "default_task": TASKS[0], "previews": 2, "cache": cache, "device": device}

    record(RecordSettings(stores[0], settings.first_frames))
    # Two cores stay free to feed the GPU.
    more = RecordSettings(stores[1], settings.more_frames, seed=1, workers=max(1, usable_cores() - 2))
    recorder = multiprocessing.get_context("spawn").Process(target=_record_quietly, args=(more,))
    recorder.start()
    try:
        flow = _train(
            stores[:1],
            out / "flow",
            preset=settings.preset,
            codec_steps=settings.codec_steps,
            minutes=settings.flow_minutes,
            batch_size=2 * settings.batch_size,
            one_pass_share=0.0,
            **shared,
        )
        recorder.join()
    finally:
        recorder.terminate()
    record(more)  # Returns at once, unless the recorder failed.
    one_pass = _train(
        stores,
        out / "one-pass",
        init=str(flow),
        minutes=settings.one_pass_minutes,
        batch_size=settings.batch_size,
        learning_rate=2e-3,
        one_pass_share=1.0,
        seed=1,
        **shared,
    )
    world = improve(
        ImproveSettings(
            out / "loop",
            str(one_pass),
            stores,
            rounds=settings.rounds,
            agent_steps=settings.agent_steps,
            frames=settings.round_frames,
            minutes=settings.round_minutes,
            batch_size=settings.batch_size,
            cache=cache,
            device=device,
            seed=1,
        )
    )
    if not (out / "steadied" / "world").exists():
        _steady(SteadySettings(stores[:1], out / "steadied", str(world), settings.steadying_steps, cache, device))
    if not (out / "world").exists():
        _finish(settings, out / "steadied" / "world", stores[1])
    return out / "world"


def _record_quietly(settings: RecordSettings) -> None:
    with redirect_stdout(io.StringIO()):  # The trainer's progress bar has the terminal.
        record(settings)


def _train(stores: tuple[Path, ...], out: Path, **options: Any) -> Path:
    from world_model.training.train import train

    return out / "world" if (out / "world").exists() else train(WorldSettings(stores, out, **options))


def _steady(settings: SteadySettings) -> None:
    from world_model.training.steady import steady

    steady(settings)


def _finish(settings: BuildSettings, world: Path, store: Path) -> None:
    """Copies the last world, with its measured quality and this command on its card."""
    from world_model.evaluation.run import evaluate
    from world_model.evaluation.settings import EvaluateSettings

    report = settings.out / "report"
    if not report.exists():
        usual = {"control_dreams": 48, "moments": 16_384, "persistence": 200, "endurance": 2000}
        sizes: dict[str, Any] = {
            name: math.ceil(size * min(1, settings.dreams / BuildSettings.dreams)) for name, size in usual.items()
        }
        sizes |= {"scenes": TASKS, "dreams": settings.dreams, "dino": None, "device": settings.device}
        evaluate(EvaluateSettings(str(store), str(world), report, **sizes))
    figures = read_json(report / "report.json")
    options = " ".join(
        f"--{name.replace('_', '-')} {value}"
        for name, value in vars(settings).items()
        if name not in ("out", "device") and value != getattr(BuildSettings, name)
    )
    quality = {name: figures[name] for name in ("by_horizon", "reward", "death", "persistence") if name in figures}
    with atomic(settings.out / "world") as partial:
        shutil.copytree(world, partial)
        command = f"python agents/build_world.py {options}".strip()
        write_json(partial / "card.json", {"command": command, **read_json(world / "card.json"), "quality": quality})


def main() -> None:
    run(build, BuildSettings)


if __name__ == "__main__":
    main()
