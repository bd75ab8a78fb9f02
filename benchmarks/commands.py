"""How each command's time and memory grow with the footage: python -m benchmarks.commands FOOTAGE"""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tyro

from world_model.runtime.cli import run
from world_model.runtime.cores import usable_cores
from world_model.runtime.errors import InputError, require_positive
from world_model.runtime.files import write_json

# Training is cut short, since its length is the user's choice. What is left is what the footage's size costs.
COMMANDS = {
    "`prepare`": "world_model prepare --source footage --out store",
    "`prepare` again": "world_model prepare --source footage --out store",
    "`train`, 20 steps": "world_model train --data store --out world --preset moving --steps 20 --previews 0",
    "`evaluate`": "world_model evaluate --data store --world world --out report --dino None",
    "`train_ppo.py --starts`, 2,048 steps": "agents.train_ppo --world world --starts store --out agent --steps 2048 "
    "--episodes 0 --evaluations 0",
    "`learn.py --minutes 2`, from the store": "agents.learn store --out learned --minutes 2",
}


@dataclass(frozen=True)
class CommandSettings:
    """Times the commands that read footage, on one of its videos and on many copies of all of them."""

    footage: tyro.conf.Positional[Path]
    """A folder that `python -m benchmarks.exam film` made."""
    copies: int = 10
    results: Path = Path(__file__).parent / "results" / "commands.json"

    def __post_init__(self) -> None:
        require_positive(self, "copies")


def measure(settings: CommandSettings) -> None:
    if not (videos := sorted(settings.footage.glob("*.mp4"))):
        raise InputError(f"{settings.footage} has no MP4 files")
    results: dict[str, Any] = {"cores": usable_cores()}
    for size, chosen in (("small", videos[:1]), ("large", videos * settings.copies)):
        with tempfile.TemporaryDirectory() as folder:
            (footage := Path(folder) / "footage").mkdir()
            for number, video in enumerate(chosen):
                for ending in (".mp4", ".csv", "_events.csv"):
                    (footage / f"{number}{ending}").symlink_to(video.with_name(video.stem + ending).resolve())
            results[size] = {title: _time(command, folder) for title, command in COMMANDS.items()}
    write_json(settings.results, results)
    print(table(results))


def table(results: dict[str, Any]) -> str:
    rows = [["Seconds, and peak GB", "Small", "Large"], ["---", "--:", "--:"]]
    for title in results["small"]:
        rows.append([title, *("{seconds:.0f}, {gb:.1f}".format(**results[size][title]) for size in ("small", "large"))])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _time(command: str, folder: str) -> dict[str, float]:
    began = time.monotonic()
    with subprocess.Popen([sys.executable, "-m", *command.split()], cwd=folder) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise ChildProcessError(f"{command} failed")
    return {"seconds": round(time.monotonic() - began, 1), "gb": round(usage.ru_maxrss / 1e6, 2)}


if __name__ == "__main__":
    run(measure, CommandSettings)
