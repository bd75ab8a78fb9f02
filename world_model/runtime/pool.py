"""Running a function over a long stream in worker processes, which never outlive their parent."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, ProcessPoolExecutor, as_completed, wait
from contextlib import contextmanager
from multiprocessing.connection import Connection
from typing import Any

import cv2

QUEUED_PER_WORKER = 3

_worker_function: Callable[[Any], Any]


def map_unordered[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], workers: int
) -> Iterator[Result]:
    """Results as they come, from this process itself if one worker is enough."""
    return map(function, items) if workers == 1 else map_in_processes(function, items, workers)


def map_in_processes[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], workers: int
) -> Iterator[Result]:
    """Each worker gets one copy of `function` and keeps it. Few items are taken ahead.

    After an error or Ctrl-C the workers end at once, so what they write must survive a kill.
    """
    # Not forked: the caller may hold threads or a CUDA context.
    context = multiprocessing.get_context("spawn")
    lifeline, our_end = context.Pipe(duplex=False)
    pool = ProcessPoolExecutor(workers, context, _start_worker, (function, lifeline))
    running: set[Future[Result]] = set()
    try:
        for item in items:
            with _interrupt_held_back():
                running.add(pool.submit(_call, item))
            if len(running) >= QUEUED_PER_WORKER * workers:
                finished, running = wait(running, return_when=FIRST_COMPLETED)
                yield from (future.result() for future in finished)
        yield from (future.result() for future in as_completed(running))
        pool.shutdown()
    except BrokenExecutor as error:
        raise ChildProcessError(
            "A worker was killed, perhaps for lack of memory. Run this again to resume, with fewer --workers"
        ) from error
    finally:
        our_end.close()
        pool.shutdown()


@contextmanager
def _interrupt_held_back() -> Iterator[None]:
    """A worker that starts meanwhile inherits this, so Ctrl-C cannot catch it halfway through its imports."""
    if sys.platform == "win32":
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _start_worker(function: Callable[[Any], Any], lifeline: Connection) -> None:
    global _worker_function
    _worker_function = function
    cv2.setNumThreads(1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def exit_when_dropped() -> None:
        multiprocessing.connection.wait([lifeline])
        os._exit(1)

    threading.Thread(target=exit_when_dropped, daemon=True).start()


def _call(item: Any) -> Any:
    return _worker_function(item)
