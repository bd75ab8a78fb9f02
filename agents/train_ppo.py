"""Trains PPO inside a world model, then scores the agent in the real game."""

from agents.settings import TrainSettings
from world_model.runtime.cli import run


def _train(settings: TrainSettings) -> None:
    from agents.training.run import train  # imported late, so that --help does not wait for torch

    train(settings)


def main() -> None:
    run(_train, TrainSettings)


if __name__ == "__main__":
    main()
