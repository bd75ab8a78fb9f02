"""All that only a GPU can check, most valuable first.

    python -m benchmarks.gpu               # run it again to resume
    python -m benchmarks.gpu --rehearse    # the same commands on the CPU, at sizes whose figures mean nothing

A check that fails or runs out of time is named, and the others go on. Each keeps its files and its log in `--out`.
"""

import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from shlex import quote, split
from typing import Any, Literal, NamedTuple, get_args

import psutil

from world_model.runtime.cli import run
from world_model.runtime.errors import require_positive
from world_model.runtime.files import read_json, write_json

Name = Literal["exam", "world", "tests", "honesty", "small-card", "release", "speed"]
ROOT = Path(__file__).parents[1]
SMALL_CARD_GIB = 7.2  # what is left of 8 GB beside CUDA itself and a desktop
TINY_BUILD = (
    "--first-frames 300 --more-frames 1800 --codec-steps 2 --flow-minutes 0.001 --one-pass-minutes 0.001 "
    "--agent-steps 64 --round-frames 100 --round-minutes 0.001 --batch-size 1 --clone-frames 100 "
    "--steadying-steps 2 --preset tiny --dreams 2 --device cpu"
)


class Command(NamedTuple):
    """What follows `python -m`, with `OUT` for the check's folder."""

    always: str
    on_a_gpu: str = ""
    rehearsed: str = ""
    done_once: str = ""  # this file in `OUT` exists, for a command that would refuse to run again


CAPPED = f"benchmarks.capped {SMALL_CARD_GIB}"
CHECKS: dict[Name, tuple[Command, ...]] = {
    "exam": (
        Command(
            "benchmarks.exam --runs OUT --results OUT/exam.json",
            "--minutes 3 --control-steps 1000000",
            "--minutes 0.2 --footage-minutes 0.3 --episodes 1 --control-steps 64 --games predict_position",
        ),
    ),
    "world": (Command("agents.build_world --out OUT/build", "", TINY_BUILD),),
    "tests": (Command("pytest -q -m gpu"),),
    "honesty": (
        Command(
            "agents.train_ppo --task all --out OUT/agent --episodes 0 --evaluations 0",
            "",
            "--steps 64 --envs 4",
            "agent/result.json",
        ),
        Command("benchmarks.honesty --agent OUT/agent --results OUT/honesty.json", "", "--episodes 1 --dreams 1"),
    ),
    "small-card": (
        Command("agents.record --out OUT/store", "--frames 20000", "--frames 100"),
        Command(
            f"{CAPPED} world_model train --data OUT/store --out OUT/world",
            "--minutes 1",
            "--steps 2 --codec-steps 2 --preset tiny --previews 0",
            "world/world",
        ),
        Command(f"{CAPPED} agents.train_ppo --out OUT/ppo-TRY", "", "--steps 64 --envs 4 --episodes 0 --evaluations 0"),
    ),
    "release": (Command("benchmarks.release_memory", "", "--help"),),  # The release does not fit a rehearsal.
    "speed": (Command("benchmarks --out OUT/speed-TRY.json", "", "--tiny --sections hardware --seconds 0.01"),),
}


@dataclass(frozen=True)
class GpuSettings:
    """Runs the exam, rebuilds the bundled world, tests it and the GPU code, tries 8 and 24 GB caps, and times all."""

    checks: tuple[Name, ...] = get_args(Name)
    out: Path = Path("runs/gpu")
    minutes: float = 60
    """The most that a check may take. The exam and the world go on from there when this is run again."""
    rehearse: bool = False

    def __post_init__(self) -> None:
        require_positive(self, "minutes")


def check_all(settings: GpuSettings) -> None:
    from world_model.runtime.devices import resolve_device

    resolve_device("cpu" if settings.rehearse else "cuda")
    out = settings.out.resolve() / ("rehearsal" if settings.rehearse else "")
    path = out / "checks.json"
    results: dict[str, Any] = read_json(path) if path.exists() else {}
    for name in settings.checks:
        if results.get(name, {}).get("outcome") != "passed":
            began = time.monotonic()
            outcome = _check(CHECKS[name], out / name, settings)
            results[name] = {"outcome": outcome, "seconds": round(time.monotonic() - began)}
            write_json(path, results)
        print(f"{name}: {results[name]['outcome']}. See {out / name / 'log.txt'}", flush=True)
    if any(results[name]["outcome"] != "passed" for name in settings.checks):
        sys.exit(1)


def _check(commands: tuple[Command, ...], folder: Path, settings: GpuSettings) -> str:
    deadline = time.monotonic() + 60 * settings.minutes
    folder.mkdir(parents=True, exist_ok=True)
    for command in commands:
        if command.done_once and (folder / command.done_once).exists():
            continue
        line = f"{command.always} {command.rehearsed if settings.rehearse else command.on_a_gpu}"
        words = split(line.replace("TRY", time.strftime("%Y%m%d-%H%M%S")).replace("OUT", quote(str(folder))))
        with (folder / "log.txt").open("ab") as log:
            process = psutil.Popen([sys.executable, "-m", *words], stdout=log, stderr=subprocess.STDOUT, cwd=ROOT)
        try:
            if process.wait(max(0, deadline - time.monotonic())):
                return "failed"
        except psutil.TimeoutExpired:
            for each in (*process.children(recursive=True), process):
                with suppress(psutil.NoSuchProcess):
                    each.kill()
            process.wait()
            return "out of time"
    return "passed"


if __name__ == "__main__":
    run(check_all, GpuSettings)
