"""The transfer benchmark's results as a table and a plot."""

import io
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from scope_env import TASKS
from world_model.runtime.errors import InputError
from world_model.runtime.files import atomic

RESAMPLES = 10_000
BASELINES = {"random": "Random play", "blind": "Best blind pattern", "scripted": "Scripted player (reads labels)"}
AGENTS = {"real": "PPO in the real game", "dream": "PPO in the dream"}
COLOURS = {"real": "tab:blue", "dream": "tab:red"}
DASHES = {"random": ":", "blind": "--", "scripted": "-."}


def interval(returns: np.ndarray) -> tuple[float, float]:
    """The 95% interval of the mean of (seeds, episodes), by resampling seeds and then each one's episodes."""
    rng, (seeds, episodes) = np.random.default_rng(0), returns.shape
    means = returns[
        rng.integers(seeds, size=(RESAMPLES, seeds, 1)), rng.integers(episodes, size=(RESAMPLES, seeds, episodes))
    ].mean((1, 2))
    low, high = np.percentile(means, (2.5, 97.5))
    return float(low), float(high)


def markdown_table(results: dict[str, Any]) -> str:
    rows = [["Real-game score [95% interval]", "Real frames", "Seeds", *TASKS], ["---", *["--:"] * (2 + len(TASKS))]]
    for name, label in BASELINES.items():
        rows.append([label, "0", "", *(_cell([results[name][task]]) for task in TASKS)])
    for name, label in AGENTS.items():
        if runs := list(results[name].values()):
            frames = runs[0]["curve"][-1]["steps"] if name == "real" else _world_frames(results)
            cells = [_cell([run["final"][task] for run in runs]) for task in TASKS]
            rows.append([label, f"{frames:,}" if frames else "unknown", str(len(runs)), *cells])

    notes = []
    if results["dream"]:
        for name in ("real", "blind") if results["real"] else ("blind",):
            ratios = [_ratio(_mean(results, "dream", task), _mean(results, name, task)) for task in TASKS]
            rows.append([f"Dream-trained score over: {(AGENTS | BASELINES)[name]}", "", "", *ratios])
        paid = [
            [_mean(results, "dream", task, f"{where}reward_per_step") for where in ("dream_", "")] for task in TASKS
        ]
        rows.append(["Dream reward a step over real reward a step", "", "", *(_ratio(*pair) for pair in paid)])
        notes.append(f"The world learned from: {_prose(results['world']['data'])}.")
    notes.append(f"Blind patterns: {_prose({task: results['blind'][task]['pattern'] for task in TASKS})}.")
    return "\n".join([*(f"| {' | '.join(row)} |" for row in rows), "", *notes])


def draw_plot(results: dict[str, Any], path: Path) -> None:
    """Each task's real score against real frames, training time and PPO's steps. Bands span the seeds."""
    from matplotlib.figure import Figure

    labels = ("real frames used", "minutes of PPO", "PPO steps")
    figure = Figure((9, 6.5), layout="constrained")
    for task, row in zip(TASKS, figure.subplots(len(TASKS), len(labels), sharex="col", sharey="row"), strict=True):
        for axes, label in zip(row, labels, strict=True):
            for name, dashes in DASHES.items():
                axes.axhline(_mean(results, name, task), color="grey", ls=dashes, lw=1, label=BASELINES[name])
            axes.set(xscale="log", xlabel=label if task == TASKS[-1] else "")
        row[0].set_ylabel(f"score in\n{task}")
        for name in (name for name in AGENTS if results[name]):
            _draw_agent(row, results, name, task)
    figure.legend(*row[-1].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(picture := io.BytesIO(), dpi=90)
    with atomic(path) as partial:  # a palette makes the file far smaller
        Image.open(picture).convert("RGB").quantize(128).save(partial, optimize=True)


def _draw_agent(row: Any, results: dict[str, Any], name: str, task: str) -> None:
    runs = list(results[name].values())

    def column(key: str) -> np.ndarray:
        return np.array([[point[key] for point in run["curve"]] for run in runs])

    scores, steps, colour = column(task), column("steps").mean(0), COLOURS[name]
    # The game runs on any number of cores, so its time is given as that of one core with nothing else to do.
    seconds, hardware = ("cpu_seconds", "one CPU core") if name == "real" else ("seconds", runs[0]["hardware"])
    curves = [(row[1], column(seconds).mean(0) / 60), (row[2], steps)]
    if name == "real":
        curves.append((row[0], steps))
    elif frames := _world_frames(results):  # the dream uses its real frames once, however long PPO then runs
        row[0].plot([frames] * 2, [scores[:, -1].min(), scores[:, -1].max()], color=colour)
        row[0].plot(frames, scores[:, -1].mean(), "*", color=colour, markersize=11)
    for axes, x in curves:
        axes.plot(x, scores.mean(0), ".-", color=colour, label=f"{AGENTS[name]} ({hardware})")
        axes.fill_between(x, scores.min(0), scores.max(0), color=colour, alpha=0.2, lw=0)


def _world_frames(results: dict[str, Any]) -> int | None:
    return (results["world"]["data"] or {}).get("frames")


def _mean(results: dict[str, Any], name: str, task: str, figure: str = "returns") -> float:
    entries = [results[name]] if name in BASELINES else [run["final"] for run in results[name].values()]
    return float(np.mean([np.mean(entry[task][figure]) for entry in entries]))


def _cell(seeds: list[dict[str, Any]]) -> str:
    if len({len(seed["returns"]) for seed in seeds}) > 1:
        raise InputError("The seeds were scored on different numbers of episodes: score them all with one --episodes")
    returns = np.array([seed["returns"] for seed in seeds])
    low, high = interval(returns)
    return f"{returns.mean():.1f} [{low:.1f}, {high:.1f}]"


def _ratio(top: float, bottom: float) -> str:
    return f"{top / bottom:.2f}" if bottom else "n/a"


def _prose(value: Any) -> str:
    if not isinstance(value, dict):
        return f"{value:,}" if isinstance(value, int) else str(value)
    parts = [f"{key} ({_prose(v)})" if isinstance(v, dict) else f"{key}: {_prose(v)}" for key, v in value.items()]
    return "; ".join(parts)
