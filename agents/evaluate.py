"""Scores a trained policy in the dream and in the real game, or shows it in a window."""

from agents.settings import ScoreSettings
from world_model.runtime.cli import run


def _evaluate(settings: ScoreSettings) -> None:
    from agents.scoring.run import evaluate  # imported late, so that --help does not wait for torch

    evaluate(settings)


def main() -> None:
    run(_evaluate, ScoreSettings)


if __name__ == "__main__":
    main()
