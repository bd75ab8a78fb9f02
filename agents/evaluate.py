"""Scores a trained policy in the dream and in the real game, or shows it in a window."""

from agents.settings import EvaluateSettings
from world_model.runtime.cli import run


def _evaluate(settings: EvaluateSettings) -> None:
    from agents.scoring.evaluation import evaluate  # imported late, so that --help does not wait for torch

    evaluate(settings)


def main() -> None:
    run(_evaluate, EvaluateSettings)


if __name__ == "__main__":
    main()
