"""Close the loop: python agents/improve.py --help

An agent finds whatever its world gets wrong in the agent's favour. Each round trains one in the dream, records it in
the real game, and fine-tunes the world on that recording, so the world is mended exactly where it was exploited.
"""

from dataclasses import dataclass
from pathlib import Path

from agents import settings as ppo
from agents.recording.jobs import RecordSettings, record
from scope_env import TASKS
from world_model.data import Store
from world_model.runtime.cli import run
from world_model.runtime.files import remember_settings
from world_model.training.settings import TrainSettings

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

    def __post_init__(self) -> None:
        if self.rounds < 1 or self.task not in ("all", *TASKS):
            raise ValueError(f"Expected at least one round, and as the task 'all' or one of {', '.join(TASKS)}")


def improve(settings: ImproveSettings) -> Path:
    """Runs the rounds that are not done yet, and returns the last world's folder."""
    from world_model.training.train import train

    remember_settings(settings.out, vars(settings), free={"out", "rounds", "cache", "device"})
    world, stores, agent = settings.world, settings.data, None
    tasks = TASKS if settings.task == "all" else (settings.task,)
    for number in range(1, settings.rounds + 1):
        folder, seed = settings.out / f"round-{number}", settings.seed + number
        stores = (*stores, folder / "recording")
        if not (folder / "tuned" / "world").exists():
            print(f"Round {number} of {settings.rounds}", flush=True)
            _train_agent(settings, world, agent, folder / "agent", seed)
            record(RecordSettings(stores[-1], settings.frames, tasks, seed, policy=folder / "agent"))
            cache = settings.cache or settings.out / "cache"
            train(
                TrainSettings(
                    stores,
                    folder / "tuned",
                    weights=_weights(settings.data, number),
                    init=world,
                    steps=10**6,
                    minutes=settings.minutes,
                    batch_size=settings.batch_size,
                    previews=1,
                    cache=cache,
                    device=settings.device,
                    seed=seed,
                )
            )
        world, agent = str(folder / "tuned" / "world"), folder / "agent"
    return Path(world)


def _weights(earlier: tuple[Path, ...], rounds: int) -> tuple[float, ...]:
    """The earlier stores by size, then each round's recording."""
    frames = [sum(info.length for info in Store(path).clips) for path in earlier]
    return (*((1 - AGENT_SHARE) * count / sum(frames) for count in frames), *[AGENT_SHARE / rounds] * rounds)


def _train_agent(settings: ImproveSettings, world: str, previous: Path | None, out: Path, seed: int) -> None:
    from agents.training.folder import RESULT_FILE, SETTINGS_FILE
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
