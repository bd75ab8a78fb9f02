"""Does an agent trained only in the dream play the real game as well as one trained there?

    python -m benchmarks.transfer real     # PPO in the real game; its results are kept, so this is rarely needed
    python -m benchmarks.transfer dream    # the same PPO in the dream, best on a GPU
    python -m benchmarks.transfer score    # every finished run and every baseline, in the real game
    python -m benchmarks.transfer report   # the table and the plot

Each stage skips what is done and resumes what was interrupted. One policy plays all three tasks.
"""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import tyro

from agents.games import bundled_game
from agents.settings import IN_THE_GAME, DreamSettings, TrainSettings
from scope_env import TASKS
from world_model.runtime.cli import run
from world_model.runtime.errors import InputError
from world_model.runtime.files import check_version, read_json, write_json
from world_model.runtime.folders import SETTINGS_FILE

if TYPE_CHECKING:
    from agents.scoring.game import Played

FORMAT_VERSION = 1
SNAPSHOT_SHARES = (1 / 64, 1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 3 / 4)
BASELINE_SEED = 100


@dataclass(frozen=True)
class TransferSettings:
    """Compares PPO trained in the dream with PPO trained in the real game, by their scores in the real game."""

    stages: tyro.conf.Positional[tuple[Literal["real", "dream", "score", "report"], ...]] = ("dream", "score", "report")
    seeds: tuple[int, ...] = (0, 1, 2)
    world: str | None = None
    """Default: the bundled world."""
    device: str = "auto"
    """Where the dream runs."""
    real_steps: int = 3_000_000
    """Over all tasks together."""
    dream_steps: int = 10_000_000
    episodes: int = 50
    """For each task and seed, behind a final score."""
    curve_episodes: int = 10
    """For each task and seed, behind an earlier point of a curve."""
    runs: Path = Path("runs/transfer")
    results: Path = Path(__file__).parent / "results" / "transfer.json"
    """The scores, kept from one call to the next. The plot is written beside them."""


def train_seeds(where: str, settings: TransferSettings) -> None:
    from agents.training.folder import RESULT_FILE
    from agents.training.run import train

    real = where == "real"
    steps = settings.real_steps if real else settings.dream_steps
    for seed in settings.seeds:
        folder = settings.runs / f"{where}-{seed}"
        if not real:
            _pin_world(folder, settings)
        if (folder / RESULT_FILE).exists() and read_json(folder / RESULT_FILE)["steps"] >= steps:
            continue
        train(
            TrainSettings(
                task="all",
                world=None if real else settings.world,
                real=real,
                plain=True,
                dream_length=None if real else 32,
                rollout_steps=None if real else 16,
                mirror=False,
                steps=steps,
                seed=seed,
                out=folder,
                resume=(folder / SETTINGS_FILE).exists(),
                device="cpu" if real else settings.device,
                episodes=0,
                evaluations=0,
                snapshots=tuple(round(steps * share) for share in SNAPSHOT_SHARES),
                **IN_THE_GAME,
            )
        )


def score(settings: TransferSettings) -> None:
    from agents.players import RandomPlayer, ScriptedPlayer
    from agents.scoring.game import best_blind_play, episode_seeds, play_in_game
    from agents.training.folder import RESULT_FILE

    results, seeds = load_results(settings.results), episode_seeds(BASELINE_SEED, settings.episodes)
    for task in TASKS:
        if len(results["scripted"].get(task, {}).get("returns", ())) != settings.episodes:
            print(f"Scoring the baselines on {task}", flush=True)
            pattern, blind = best_blind_play(bundled_game(), task, seeds)
            results["blind"][task] = {"pattern": pattern, **_figures(blind)}
            results["random"][task] = _figures(play_in_game(RandomPlayer(), bundled_game(), task, seeds))
            results["scripted"][task] = _figures(
                play_in_game(ScriptedPlayer(), bundled_game(), task, seeds, labels=True)
            )
            write_json(settings.results, results)
    for where in ("real", "dream"):
        for seed in settings.seeds:
            folder = settings.runs / f"{where}-{seed}"
            if not (folder / RESULT_FILE).exists():
                continue
            key = f"{_digest([folder / 'policy.safetensors'])}/{settings.episodes}/{settings.curve_episodes}"
            if results[where].get(str(seed), {}).get("key") == key:
                continue
            print(f"Scoring {folder}", flush=True)
            if where == "dream" and (world := _pin_world(folder, settings)) != results["world"]:
                results["world"], results["dream"] = world, {}  # seeds from different worlds make no average
            results[where][str(seed)] = {"key": key, **_score_run(folder, seed, where == "dream", settings)}
            write_json(settings.results, results)


def load_results(path: Path) -> dict[str, Any]:
    if not path.exists():
        rows = ("world", "random", "blind", "scripted", "real", "dream")
        return {"format_version": FORMAT_VERSION, **{row: {} for row in rows}}
    results = read_json(path)
    check_version(results.get("format_version"), FORMAT_VERSION, path)
    return results


def _score_run(folder: Path, seed: int, dreamed: bool, settings: TransferSettings) -> dict[str, Any]:
    from agents.policy import PolicyPlayer
    from agents.policy.files import load_policy
    from agents.scoring.dream import Dreams
    from agents.scoring.game import episode_seeds, play_in_game
    from world_model.runtime.devices import resolve_device

    scored: dict[str, Any] = {"hardware": read_json(folder / "result.json")["hardware"], "curve": []}
    for path in [*sorted(folder.glob("snapshots/[0-9]*"), key=lambda path: int(path.stem)), folder]:
        policy, notes = load_policy(path)
        seeds = episode_seeds(seed, settings.episodes if path == folder else settings.curve_episodes)
        played = {task: play_in_game(PolicyPlayer(policy), bundled_game(), task, seeds) for task in TASKS}
        point = {name: round(notes[name], 1) for name in ("steps", "seconds", "cpu_seconds")}
        scored["curve"].append(point | {task: round(episodes.mean, 2) for task, episodes in played.items()})
    scored["final"] = {task: _figures(episodes) for task, episodes in played.items()}
    if dreamed:
        device = resolve_device(settings.device)
        dreams = Dreams(DreamSettings(task="all", world=settings.world), device, len(TASKS) * settings.episodes)
        for task, episodes in dreams.play(policy.to(device), settings.episodes, seeds[0]).items():
            scored["final"][task]["dream_reward_per_step"] = round(episodes.reward_per_step, 5)
    return scored


def _pin_world(folder: Path, settings: TransferSettings) -> dict[str, Any]:
    """Notes beside a run which weights it dreams in, and refuses to go on with others."""
    from world_model.runtime.hub import locate

    source, note = locate(settings.world), folder.with_suffix(".world.json")
    world = {
        "weights": _digest(sorted(source.glob("*/*.safetensors"))),
        "data": read_json(source / "card.json").get("data"),
    }
    if not (folder.exists() and note.exists()):
        write_json(note, world)
    elif read_json(note)["weights"] != world["weights"]:
        raise InputError(f"{folder} was trained in another world than {source}: pass that --world, or other --runs")
    return world


def _digest(files: list[Path]) -> str:
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:16]


def _figures(episodes: "Played") -> dict[str, Any]:
    return {
        "returns": [int(value) for value in episodes.returns],
        "reward_per_step": round(episodes.reward_per_step, 5),
    }


def transfer(settings: TransferSettings) -> None:
    if min(settings.episodes, settings.curve_episodes) < 1:
        raise InputError("--episodes and --curve-episodes must be positive")
    for stage in settings.stages:
        if stage == "score":
            score(settings)
        elif stage == "report":
            from benchmarks.transfer_report import draw_plot, markdown_table

            if not settings.results.exists():
                raise FileNotFoundError(f"There are no scores in {settings.results}: run the score stage first")
            results = load_results(settings.results)
            print(markdown_table(results))
            draw_plot(results, settings.results.with_suffix(".png"))
        else:
            train_seeds(stage, settings)


if __name__ == "__main__":
    run(transfer, TransferSettings)
