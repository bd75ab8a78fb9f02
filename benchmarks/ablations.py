"""Short trainings that each change one thing in the bundled recipe: python -m benchmarks.ablations --help"""

import json
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from scope_env import TASKS
from world_model.runtime.cli import run
from world_model.runtime.files import read_json, write_json
from world_model.runtime.pool import map_unordered
from world_model.training.presets import PresetName

# These train from nothing, by flow matching.
INJECTIONS = ("module", "global", "both")
# These go on from "both" with the energy score, for this share of rolled-out clips.
ROLLOUT_SHARES = {"energy": 0.0, "energy_with_rollouts": 0.6}


@dataclass(frozen=True)
class AblationSettings:
    """Train and evaluate each variant on the same data, with the same codec and the same number of clips."""

    data: Path
    """A store that agents/record.py wrote."""
    codec: str = "bundled"
    """The world whose codec all variants use."""
    out: Path = Path("runs/ablations")
    cache: Path = Path("runs/ablations/cache")
    """Where the encoded store is kept."""
    preset: PresetName = "bundled"
    flow_steps: int = 2500
    energy_steps: int = 800
    batch_size: int = 128
    dreams: int = 1024
    """Held-out dreams behind each figure."""


def measure(settings: AblationSettings, name: str) -> dict[str, Any]:
    from world_model.evaluation.run import evaluate
    from world_model.evaluation.settings import EvaluateSettings
    from world_model.training.settings import WorldSettings
    from world_model.training.train import train

    folder, report = settings.out / name, settings.out / f"{name}-report"
    options: dict[str, Any] = {"batch_size": settings.batch_size, "previews": 0, "cache": settings.cache}
    options |= {"preset": settings.preset}
    if name in INJECTIONS:
        options |= {"codec": settings.codec, "steps": settings.flow_steps, "one_pass_share": 0.0}
        options |= {"action_injection": name}
    else:
        options |= {"init": str(settings.out / "both"), "steps": settings.energy_steps, "one_pass_share": 1.0}
        options |= {"rollout_share": ROLLOUT_SHARES[name]}
    if not (folder / "world").exists():
        train(WorldSettings((settings.data,), folder, **options))
    if not report.exists():
        parts: dict[str, Any] = {"dreams": settings.dreams, "horizon": 16, "dino": None}
        parts |= {"endurance": 0, "persistence": 0, "control_dreams": 0, "moments": 4 * settings.dreams}
        evaluate(EvaluateSettings(str(settings.data), str(folder), report, scenes=TASKS, **parts))
    figures = read_json(report / "report.json")
    by_horizon = figures["by_horizon"]
    return {
        **{f"{metric}_{step}": by_horizon[metric]["dream"][step] for metric in ("psnr", "iou") for step in ("1", "8")},
        "objects_16_over_real": by_horizon["object_count"]["dream"]["16"] / by_horizon["object_count"]["real"]["16"],
        "reward_average_precision": figures["reward"]["dream"]["average_precision"],
    }


def _named(settings: AblationSettings, name: str) -> tuple[str, dict[str, Any]]:
    return name, measure(settings, name)


def compare(settings: AblationSettings) -> None:
    results: dict[str, Any] = {}
    # Side by side, so that one variant compiles while another trains.
    for names in (INJECTIONS, tuple(ROLLOUT_SHARES)):
        results |= dict(map_unordered(partial(_named, settings), names, len(names)))
    write_json(settings.out / "ablations.json", results)
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    run(compare, AblationSettings)
