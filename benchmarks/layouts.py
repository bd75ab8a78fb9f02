"""From each layout of footage to an agent: prepare, train a world, check that it turns, and reach a goal in it.

    python -m benchmarks.layouts

Each stage skips what is done, so an interrupted run goes on where it stopped.
"""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from rich.console import Console
from rich.table import Table

from agents.settings import TrainSettings
from world_model.data import Store, is_held_out
from world_model.data.prepare import PrepareSettings, prepare
from world_model.evaluation.settings import EvaluateSettings
from world_model.runtime.cli import run
from world_model.runtime.files import atomic, read_json, write_json
from world_model.training.presets import PresetName
from world_model.training.settings import WorldSettings

Layout = Literal["crossfps", "pwm-bench", "own"]


@dataclass(frozen=True)
class LayoutSettings:
    """Writes the real game in each layout, learns a world from that alone, and trains PPO to reach a picture in it."""

    layouts: tuple[Layout, ...] = ("crossfps", "pwm-bench", "own")
    out: Path = Path("runs/layouts")
    task: str = "defend_the_line"
    clips: int = 40
    """Training clips, of five seconds each."""
    init: str | None = None
    """A world to fine-tune, such as "bundled". By default a new one is trained."""
    preset: PresetName = "tiny"
    codec_steps: int = 400
    world_steps: int = 2_000
    agent_steps: int = 40_000
    episodes: int = 16
    """Behind each score. 0 skips the scores."""
    starts: int = 64
    """From which the stick is tried."""
    device: str = "auto"
    seed: int = 0


def run_layout(layout: Layout, settings: LayoutSettings) -> dict[str, Any]:
    from PIL import Image

    from agents.training.run import train as train_agent
    from benchmarks.footage import WRITERS, Camera
    from world_model.evaluation.run import evaluate
    from world_model.training.train import train

    footage, store, world, report, agent, goal = (
        settings.out / layout / name for name in ("footage", "store", "world", "report", "agent", "goal.png")
    )
    shared: dict[str, Any] = {"device": settings.device, "seed": settings.seed}
    if not footage.exists():
        with atomic(footage) as folder, closing(Camera(settings.task, settings.seed)) as camera:
            WRITERS[layout](folder, camera, settings.clips)
    clips = prepare(PrepareSettings(str(footage), store, workers=1)).store
    if not (world / "world").exists():
        recipe: dict[str, Any] = {"steps": settings.world_steps, "codec_steps": settings.codec_steps, "previews": 1}
        train(WorldSettings((store,), world, preset=settings.preset, init=settings.init, **recipe, **shared))
    if not report.exists():
        sizes: dict[str, Any] = {"dreams": settings.starts, "control_dreams": settings.starts, "horizon": 8}
        evaluate(EvaluateSettings(str(store), str(world), report, dino=None, endurance=0, **sizes, **shared))
    if not (agent / "result.json").exists():
        Image.fromarray(_goal(clips)).save(goal)
        lengths: dict[str, Any] = {"steps": settings.agent_steps, "episodes": settings.episodes, "evaluations": 0}
        resume = (agent / "settings.json").exists()
        train_agent(TrainSettings(world=str(world), goal=goal, out=agent, resume=resume, **lengths, **shared))
    figures, result = read_json(report / "report.json"), read_json(agent / "result.json")
    return {
        "frames": sum(info.length for info in clips.clips if not is_held_out(info)),
        "next_frame_psnr": {name: curve["1"] for name, curve in figures["by_horizon"]["psnr"].items()},
        "turn": figures["controls"]["RX"],
        "agent_steps": result["steps"],
        "goal": next(iter(result["tasks"].values()), None),
    }


def compare_layouts(settings: LayoutSettings) -> None:
    results = {layout: run_layout(layout, settings) for layout in settings.layouts}
    write_json(settings.out / "layouts.json", results)
    table = Table("Layout", "Frames", "Turns the right way", "Pixels a frame", "In the footage", "PPO", "Random play")
    for layout, result in results.items():
        turn = [_number(result["turn"][name]) for name in ("right_way", "dream", "real")]
        scores = [_score(result["goal"] or {}, player) for player in ("dream", "dream_random")]
        table.add_row(layout, f"{result['frames']:,}", *turn, *scores)
    Console().print(table)


def _goal(store: Store) -> Any:
    """The last frame of the first held-out clip: a view that is chosen blindly, and that no dream starts from."""
    return store.read(next(index for index, info in enumerate(store.clips) if is_held_out(info))).frames[-1]


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"


def _score(figures: dict[str, float], player: str) -> str:
    return " ± ".join(_number(figures.get(f"{player}_{name}")) for name in ("return", "standard_error"))


if __name__ == "__main__":
    run(compare_layouts, LayoutSettings)
