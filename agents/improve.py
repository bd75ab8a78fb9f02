"""Close the loop: python agents/improve.py --help

An agent finds whatever its world gets wrong in the agent's favour. Each round trains one in the dream, records it in
the real game, and fine-tunes the world on that recording, so the world is mended exactly where it was exploited.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from agents import settings as ppo
from agents.games import is_bundled
from agents.recording.jobs import RecordSettings, record
from scope_env import TASKS
from world_model.data import Store
from world_model.runtime.cli import run
from world_model.runtime.display import say
from world_model.runtime.errors import InputError, require_positive
from world_model.runtime.folders import SETTINGS_FILE, resumable
from world_model.runtime.hub import locate
from world_model.training.settings import WorldSettings

AGENT_SHARE = 0.4  # of the clips that fine-tuning sees


@dataclass(frozen=True)
class ImproveSettings:
    """Alternate: train the agent in the dream, record it in the real game, fine-tune the world. Run again to resume."""

    out: Path = Path("runs/improve")
    """Gets a folder for each round, with its agent, recording and world."""
    world: str = "bundled"
    """The world to begin from."""
    data: tuple[Path, ...] = ()
    """The stores that it learned from. Fine-tuning samples them too, so that it forgets nothing."""
    task: str = "all"
    """A task, or "all"."""
    rounds: int = 2
    agent_steps: int | None = None
    """PPO steps in each round. By default, as in train_ppo.py."""
    frames: int = 400_000
    """Real frames to record in each round."""
    minutes: float = 2.0
    """Fine-tuning time in each round."""
    batch_size: int | None = None
    """Clips in a fine-tuning step."""
    cache: Path | None = None
    """Where encoded stores are kept between rounds. By default, under --out."""
    device: str = "auto"
    seed: int = 0
    game: str | None = None
    """The world's game: a Gymnasium id, module:function or file.py:function. The bundled world has its own."""

    MAY_BE_CODE: ClassVar[tuple[str, ...]] = ("game",)

    def __post_init__(self) -> None:
        require_positive(self, "rounds", "agent_steps", "frames", "minutes", "batch_size")


def improve(settings: ImproveSettings) -> Path:
    """Runs the rounds that are not done yet, and returns the last world's folder."""
    scenes = _scenes(settings)
    with resumable(settings.out, ppo.portable_names(settings), free={"out", "rounds", "cache", "device"}):
        world, stores, agent = settings.world, settings.data, None
        for number in range(1, settings.rounds + 1):
            folder = settings.out / f"round-{number}"
            stores = (*stores, folder / "recording")
            if not (folder / "tuned" / "world").exists():
                say(f"Round {number} of {settings.rounds}")
                _train_agent(settings, world, agent, folder / "agent", settings.seed + number)
                record(
                    RecordSettings(
                        stores[-1],
                        settings.frames,
                        scenes,
                        settings.seed + number,
                        policy=folder / "agent",
                        game=settings.game,
                    )
                )
                _fine_tune(settings, world, stores, folder / "tuned", number)
            world, agent = str(folder / "tuned" / "world"), folder / "agent"
    say(f"The last world is {world}, and the last agent {agent}")
    return Path(world)


def _scenes(settings: ImproveSettings) -> tuple[str, ...]:
    """What to record. A world is only ever mended with footage of its own game."""
    from agents.scoring.dream import choose_tasks
    from world_model.loading import read_config

    config = read_config(locate(settings.world))[0]
    if settings.game is None and not config.is_of_bundled_game:
        raise InputError(f"{settings.world} was not learned from the bundled game: name its own with --game")
    if settings.game is None or is_bundled(settings.game):
        return choose_tasks(settings.task, TASKS, TASKS)
    if len(scenes := choose_tasks(settings.task, config.tasks, ())) != 1:
        raise InputError(f"--game plays one of this world's tasks, so say which with --task: {', '.join(scenes)}")
    return scenes


def _fine_tune(settings: ImproveSettings, world: str, stores: tuple[Path, ...], out: Path, number: int) -> None:
    from world_model.training.train import train

    options: dict[str, Any] = {name: getattr(settings, name) for name in ("minutes", "batch_size", "device")}
    options |= {"cache": settings.cache or settings.out / "cache", "seed": settings.seed + number}
    train(WorldSettings(stores, out, _weights(settings.data, number), init=world, steps=10**6, previews=1, **options))


def _weights(earlier: tuple[Path, ...], rounds: int) -> tuple[float, ...]:
    """The earlier stores by size, then each round's recording."""
    frames = [sum(info.length for info in Store(path).clips) for path in earlier]
    return (*((1 - AGENT_SHARE) * count / sum(frames) for count in frames), *[AGENT_SHARE / rounds] * rounds)


def _train_agent(settings: ImproveSettings, world: str, previous: Path | None, out: Path, seed: int) -> None:
    from agents.training.folder import RESULT_FILE
    from agents.training.run import train

    if not (out / RESULT_FILE).exists():
        train(
            ppo.TrainSettings(
                task=settings.task,
                world=world,
                steps=settings.agent_steps,
                seed=seed,
                out=out,
                resume=(out / SETTINGS_FILE).exists(),
                init=previous,
                device=settings.device,
                episodes=0,
                evaluations=0,
            )
        )


def main() -> None:
    run(improve, ImproveSettings)


if __name__ == "__main__":
    main()
