"""From recordings of a game to an agent that plays it: python agents/learn.py FOOTAGE --out DIR"""

import time

from agents.learning.settings import LearnSettings
from world_model.runtime.cli import run


def _learn(settings: LearnSettings) -> None:
    began = time.monotonic()
    from agents.learning.stages import learn  # imported late, so that --help does not wait for torch

    learn(settings, began)


def main() -> None:
    run(_learn, LearnSettings)


if __name__ == "__main__":
    main()
