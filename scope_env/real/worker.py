"""A process that plays some rows of the vector env.

It is a module run by itself, not a `multiprocessing` child, so it neither imports the user's script (and torch with
it) nor inherits a CUDA context.
"""

import os
import pickle
import subprocess
import sys
import weakref
from collections import defaultdict
from contextlib import ExitStack, closing, suppress
from typing import Any

import numpy as np

from scope_env.real.match import Match
from world_model.runtime.errors import InputError

Order = list[float] | int  # a pad to play, or the seed of a new episode
Outcome = tuple[np.ndarray, bool, bool, bool, dict[str, Any]]  # frame, scored, dead, over, info


class Workers:
    """One game for each of `scenes`, dealt to at most `count` processes."""

    def __init__(self, scenes: list[str], frame_size: tuple[int, int], labels: bool, count: int) -> None:
        if count < 1:
            raise InputError(f"Expected at least one worker, got {count}")
        count = min(count, len(scenes))
        self._workers = [_Worker(scenes[first::count], frame_size, labels) for first in range(count)]
        self._in_step = True
        self.close = weakref.finalize(self, _stop, self._workers, os.getpid())

    def play(self, orders: dict[int, Order]) -> list[tuple[int, Outcome]]:
        """Carries out each row's order, all workers at once."""
        if not self._in_step:  # unread answers would pass for new ones
            raise ChildProcessError("An earlier step was interrupted or failed: close this env and make a new one")
        self._in_step = False
        count = len(self._workers)
        shares: dict[_Worker, list[int]] = defaultdict(list)
        for row in orders:
            shares[self._workers[row % count]].append(row)
        for worker, rows in shares.items():
            worker.send([(row // count, orders[row]) for row in rows])
        outcomes = [pair for worker, rows in shares.items() for pair in zip(rows, worker.receive(), strict=True)]
        self._in_step = True
        return outcomes


def _stop(workers: list["_Worker"], owner: int) -> None:
    if os.getpid() != owner:  # a forked child must not stop its parent's games
        return
    for worker in workers:
        worker.hang_up()
    for worker in workers:
        worker.join()


class _Worker:
    """The parent's end: `send` a list of (index into `scenes`, order), then `receive` the outcome of each."""

    def __init__(self, scenes: list[str], frame_size: tuple[int, int], labels: bool) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"},
            process_group=0 if os.name == "posix" else None,  # Ctrl-C is for the parent to handle
        )
        assert self._process.stdin and self._process.stdout
        self._orders, self._outcomes = self._process.stdin, self._process.stdout
        self.send((scenes, frame_size, labels))

    def send(self, message: object) -> None:
        with suppress(BrokenPipeError):  # `receive` reports it
            pickle.dump(message, self._orders)
            self._orders.flush()

    def receive(self) -> list[Outcome]:
        try:
            answer = pickle.load(self._outcomes)
        except EOFError:
            raise ChildProcessError(f"A worker of the real game ended with status {self._process.wait()}") from None
        if isinstance(answer, Exception):
            raise answer
        return answer

    def hang_up(self) -> None:
        self.send(None)  # closing is not enough when a forked child holds the pipe too
        with suppress(BrokenPipeError):
            self._orders.close()
        self._outcomes.close()

    def join(self) -> None:
        self._process.wait()


def _obey(game: Match, order: Order) -> Outcome:
    scored = False
    if isinstance(order, list):
        scored = game.advance(order)
    else:
        game.start(order)
    frame, info = game.observe()
    return frame, scored, game.dead, game.over, info


def _serve() -> None:
    # Engines inherit the standard streams, so the conversation moves to descriptors of its own.
    orders, outcomes = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    with suppress(EOFError, BrokenPipeError), outcomes, ExitStack() as stack:
        scenes, frame_size, labels = pickle.load(orders)
        try:
            games = [stack.enter_context(closing(Match(scene, frame_size, labels))) for scene in scenes]
            while batch := pickle.load(orders):
                pickle.dump([_obey(games[index], order) for index, order in batch], outcomes)
                outcomes.flush()
        except (ChildProcessError, ValueError) as error:
            pickle.dump(error, outcomes)


if __name__ == "__main__":
    _serve()
