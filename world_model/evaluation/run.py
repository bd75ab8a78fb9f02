"""`python -m world_model evaluate`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from rich.console import Console
from rich.markdown import Markdown

from world_model.evaluation import endurance, fidelity, outcomes
from world_model.evaluation.controls import judge_controls
from world_model.evaluation.dino import Dino
from world_model.evaluation.dreamer import Dreamer
from world_model.evaluation.reel import load_reel
from world_model.evaluation.report import as_markdown
from world_model.evaluation.settings import BENCHMARK_DINO, EvaluateSettings
from world_model.evaluation.verdict import judge
from world_model.loading import load_world
from world_model.runtime.errors import InputError, MissingExtraError
from world_model.runtime.files import atomic, write_json
from world_model.runtime.folders import as_path, is_unused, portable
from world_model.runtime.text import printable
from world_model.world import World

FORMAT_VERSION = 1
PERSISTENCE_DREAMS = 64


def evaluate(settings: EvaluateSettings, world: World | None = None) -> dict[str, Any]:
    """Writes the report, prints its tables and returns what `report.json` holds. `world` saves loading one."""
    out, console = Path(settings.out).absolute(), Console(markup=False, highlight=False, emoji=False)
    if not is_unused(out):
        raise FileExistsError(f"{out} exists already: choose another --out")
    world = world or load_world(settings.world, settings.device)
    split = None if settings.split == "all" else settings.split
    reel = load_reel(settings.data, split, settings.scenes, world.config, settings.seed)
    named = {name: as_path(getattr(settings, name)) for name in ("data", "world", "dino")}
    # The batch sizes vary and each runs briefly, so compiling would cost far more than it saves.
    with torch.no_grad(), torch.compiler.set_stance("force_eager"), atomic(out) as folder, console.status("Dreaming"):
        folder.mkdir()
        figures = {"format_version": FORMAT_VERSION, "settings": portable(asdict(settings) | named, out)}
        figures |= _measure(Dreamer(world, reel, settings), folder)
        write_json(folder / "report.json", figures)
        (folder / "report.md").write_text(as_markdown(figures), encoding="utf-8")
    console.print(Markdown(as_markdown(figures, pictures=False)))
    console.print(printable(f"The report and its pictures: {out / 'report.md'}"), soft_wrap=True)
    return json.loads((out / "report.json").read_bytes())


def _measure(dreamer: Dreamer, folder: Path) -> dict[str, Any]:
    reel, settings, config, seed = dreamer.reel, dreamer.settings, dreamer.world.config, dreamer.settings.seed
    skipped: dict[str, str] = {}
    if not (horizon := min(settings.horizon, int(reel.left.max()))):
        raise InputError(f"The clips in {settings.data} have one frame each, so there is nothing to predict")
    if horizon < settings.horizon:
        skipped[f"Frames past {horizon}"] = "no clip is that long"
    dino = _load_dino(settings, dreamer.world.device, skipped)
    moments = reel.draw(settings.dreams, horizon, seed, settings.from_start)
    data = {"clips": len(reel.clips), "frames": len(reel), "dreams": len(moments), "horizon": horizon}
    figures = {"data": data, "verdict": judge(dreamer, min(1, settings.dreams / EvaluateSettings.dreams))}
    dreams, whole = fidelity.replays(dreamer, moments, horizon, dino)
    figures |= fidelity.by_horizon(dreamer, moments, dreams, horizon)
    figures |= fidelity.whole_dreams(dreamer, moments, whole, dino, folder)
    if settings.control_dreams:
        figures["controls"] = judge_controls(dreamer, reel.draw(settings.control_dreams, 1, seed), folder)

    if (reel.rewards is None or config.reward_range is None) and (reel.deaths is None or not config.has_endings):
        skipped["Reward and death"] = "the footage or the world has none"
    elif settings.moments:
        figures |= outcomes.judge_outcomes(dreamer, reel.draw(settings.moments, 0, seed, marked=True))
        if "reward" in figures:
            marked = reel.marked[moments]
            replayed = outcomes.replayed_reward(dreamer, moments[marked], dreams.rewards[marked])
            figures["reward"]["replayed_over_real"] = replayed

    if reel.masks is None or not dreamer.finds_objects:
        skipped["Objects"] = "the footage has no masks, or the world learned from none"
    elif steps := settings.persistence:
        if len(lasting := reel.draw(min(settings.dreams, PERSISTENCE_DREAMS), steps, seed)):
            figures["persistence"] = fidelity.persistence(dreamer, lasting, steps)
        else:
            skipped[f"Objects after {steps} frames"] = "no clip is that long"

    if length := endurance.DEFAULT_FRAMES * dreamer.streams if settings.endurance is None else settings.endurance:
        figures["endurance"] = endurance.judge_endurance(dreamer, length, folder)
    return figures | {"not_measured": skipped}


def _load_dino(settings: EvaluateSettings, device: torch.device, skipped: dict[str, str]) -> Dino | None:
    """A model that the user named must load. The default is an optional download, so the report says if it failed."""
    try:
        return Dino(settings.dino, device) if settings.dino else None
    except (MissingExtraError, InputError) as error:
        if settings.dino != BENCHMARK_DINO:
            raise
        skipped["DINOv2 distance"] = str(error)
        return None
