"""python -m scope_env play"""

import sys

from scope_env.play.session import PlaySettings, play
from world_model.runtime.cli import run


def play_and_report(settings: PlaySettings) -> None:
    for number, scores in enumerate(play(settings), 1):
        print(f"Episode {number}: " + ", ".join(f"{name} {score:.0f}" for name, score in scores.items()))
    if settings.video is not None:
        print(f"Saved {settings.video}")


def main() -> None:
    """`play` is the only command, and the installed `scopefps-play` has it in its name, so the word is optional."""
    arguments = sys.argv[1:]
    run(play_and_report, PlaySettings, arguments[1:] if arguments[:1] == ["play"] else arguments)


if __name__ == "__main__":
    main()
