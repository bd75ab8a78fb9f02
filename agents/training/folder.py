"""A PPO run's folder: a new one, or what an earlier one was doing."""

from contextlib import suppress
from dataclasses import fields, replace
from itertools import count
from pathlib import Path
from typing import Any

from agents.settings import DREAM_ROLLOUTS, GAME_ROLLOUTS, IN_THE_GAME, TrainSettings, portable_names
from world_model.runtime.errors import InputError, flag
from world_model.runtime.folders import SETTINGS_FILE, is_unused, read_settings, require_same
from world_model.runtime.hub import locate

CHECKPOINT_FILE = "checkpoint.safetensors"
RESULT_FILE = "result.json"
# The rest say what is learned, so they cannot change halfway.
FREE_ON_RESUME = {"out", "resume", "device", "steps", "minutes", "envs", "batch_size"}
FREE_ON_RESUME |= {"episodes", "evaluations", "video", "snapshots"}
# What a run of 0.1.0 used without saving it.
UNSAVED = IN_THE_GAME | {"plain": True}


def refuse_used(out: Path | None) -> None:
    if out is not None and not is_unused(out):
        advice = (
            "pass --resume to continue it, or another --out"
            if (out / SETTINGS_FILE).is_file()
            else "pass another --out"
        )
        raise FileExistsError(f"{out} exists already: {advice}")


def new_folder(parent: Path = Path("runs")) -> Path:
    parent.mkdir(exist_ok=True)
    for number in count(1):
        with suppress(FileExistsError):
            (folder := parent / f"ppo-{number}").mkdir()
            break
    return folder


def resumed(given: TrainSettings) -> TrainSettings:
    """The settings that the run in `given.out` began with, updated by those given now."""
    if given.out is None:
        raise InputError("--resume needs --out, the folder of the run to continue")
    if not (path := given.out / SETTINGS_FILE).is_file():
        raise FileNotFoundError(f"There is no run to resume in {given.out}: it has no {SETTINGS_FILE}")
    defaults = {field.name: field.default for field in fields(TrainSettings)}
    written = read_settings(path)
    unsaved = UNSAVED | (GAME_ROLLOUTS if written.get("real") else DREAM_ROLLOUTS)
    saved = {name: value for name, value in (unsaved | written).items() if name in defaults}
    if saved.get("real"):
        saved["dream_length"] = 0  # 0.1.0 saved the default of the dream, which it never used
    named = {
        name: value
        for name, value in portable_names(given).items()
        if value is not None and (name in given.named or getattr(given, name) != defaults[name])
    }
    may_differ = FREE_ON_RESUME | (set() if saved.get("real") else {"game"})
    require_same(
        given.out,
        saved | {"world": saved.get("world") or "bundled"},
        {name: named[name] for name in named.keys() - may_differ},
    )
    kept: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value for name, value in saved.items() if name not in named
    }
    _refuse_what_a_file_may_not_ask(kept, given.out)
    # A new number of steps or of minutes is meant to be used, whatever other limit the run had.
    for name, other in (("steps", "minutes"), ("minutes", "steps"), ("envs", "batch_size")):
        if named.get(name) not in (None, saved.get(name)):
            kept.pop(other, None)
    try:
        return replace(given, **kept)
    except TypeError as error:
        raise InputError(f"{path} is damaged: {error}") from error


def _refuse_what_a_file_may_not_ask(kept: dict[str, Any], folder: Path) -> None:
    """Someone else's run must not run code, fetch a model, or read more than its world and pictures."""
    asked = [name for name in TrainSettings.MAY_BE_CODE if ":" in str(kept.get(name))]
    asked += [name for name in ("init", "footage") if kept.get(name) and not (folder / CHECKPOINT_FILE).exists()]
    if asked:
        value = kept[asked[0]]
        again = " ".join(value) if isinstance(value, tuple) else value
        raise InputError(f"{folder} began with {flag(asked[0])} {again}. A file cannot ask for that: name it again")
    if kept.get("world"):
        locate(kept["world"], fetch=False)
