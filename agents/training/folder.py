"""A training run's folder: claiming a new one, and finding what an earlier one was doing."""

from dataclasses import asdict, fields, replace
from itertools import count
from pathlib import Path

from agents.policy.files import FORMAT_VERSION
from agents.settings import TrainSettings
from world_model.runtime.files import check_version, read_json, write_json

SETTINGS_FILE = "settings.json"
CHECKPOINT_FILE = "checkpoint.safetensors"
RESULT_FILE = "result.json"
# The rest say what is learned, so they cannot change halfway.
FREE_ON_RESUME = {"out", "resume", "device", "steps", "minutes", "envs", "batch_size"}
FREE_ON_RESUME |= {"episodes", "evaluations", "video", "snapshots"}


def refuse_used(out: Path | None) -> None:
    if out is not None and out.exists() and not (out.is_dir() and not any(out.iterdir())):
        advice = (
            "pass --resume to continue it, or another --out"
            if (out / SETTINGS_FILE).is_file()
            else "pass another --out"
        )
        raise FileExistsError(f"{out} exists already: {advice}")


def new_folder(parent: Path = Path("runs")) -> Path:
    parent.mkdir(exist_ok=True)
    for number in count(1):
        try:
            (folder := parent / f"ppo-{number}").mkdir()
            break
        except FileExistsError:
            continue
    return folder


def save_settings(folder: Path, settings: TrainSettings) -> None:
    write_json(folder / SETTINGS_FILE, {"format_version": FORMAT_VERSION, **asdict(settings), **settings.dream_notes()})


def resumed(given: TrainSettings) -> TrainSettings:
    """The settings that the run in `given.out` began with, updated by those given now."""
    if given.out is None:
        raise ValueError("--resume needs --out, the folder of the run to continue")
    path = given.out / SETTINGS_FILE
    if not path.is_file():
        raise FileNotFoundError(f"There is no run to resume in {given.out}: it has no {SETTINGS_FILE}")
    saved = read_json(path)
    check_version(saved.get("format_version"), FORMAT_VERSION, path)
    now, settings = asdict(given) | given.dream_notes(), given
    for field in fields(TrainSettings):
        name, before = field.name, saved.get(field.name, field.default)
        if getattr(given, name) == field.default:
            settings = replace(settings, **{name: before})
        elif name not in FREE_ON_RESUME and str(now[name]) != str(before):
            raise ValueError(
                f"{given.out} began with --{name.replace('_', '-')} {before}, and cannot resume with {now[name]}"
            )
    # A new number of steps is meant to be done, whatever time limit the run had.
    if given.steps not in (None, saved.get("steps")):
        settings = replace(settings, minutes=given.minutes)
    return replace(settings, batch_size=given.batch_size) if given.envs else settings
