"""Runs each job in a process of its own, so that memory, compiler state and crashes stay apart.

Compiling takes far longer than timing. Several jobs therefore prepare at once, and are then timed one by one.
"""

import multiprocessing
import os
import signal
import time
import traceback
from collections import deque
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import NamedTuple

import torch

from benchmarks.harness.job import Bench, Job, Row
from benchmarks.harness.results import Results
from benchmarks.harness.settings import Settings

READY = None  # A job sends this, its rows, and last a string if it failed.


class Task(NamedTuple):
    section: str
    name: str
    job: Job


def run_tasks(tasks: list[Task], settings: Settings, device: torch.device, results: Results) -> None:
    if settings.together > 1:  # Otherwise each job would start a compiler for every core.
        os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
    # Prepared jobs hold their memory while they wait. Twice as many as compile at once even out their times.
    size = 1 if settings.together == 1 else 2 * settings.together
    for first in range(0, len(tasks), size):
        workers = [_Worker(task, settings, device, results) for task in tasks[first : first + size]]
        try:
            _prepare(workers, settings)
            for worker in workers:
                worker.measure()
        finally:
            for worker in workers:
                worker.stop()


def _prepare(workers: list["_Worker"], settings: Settings) -> None:
    pending, busy = deque(workers), dict[object, _Worker]()
    deadline = time.monotonic() + settings.patience
    while (pending or busy) and (left := deadline - time.monotonic()) > 0:
        while pending and len(busy) < settings.together:
            worker = pending.popleft()
            busy[worker.start()] = worker
        for pipe in wait([worker.pipe for worker in busy.values()], left):
            if not busy[pipe].listen():
                del busy[pipe]
    for worker in (*busy.values(), *pending):
        worker.stop()
        worker.results.fail(worker.title, f"It was not ready within {settings.patience:g} s: raise --patience")


class _Worker:
    def __init__(self, task: Task, settings: Settings, device: torch.device, results: Results) -> None:
        context = multiprocessing.get_context("spawn")
        self.task, self.results, self.title = task, results, f"{task.section}: {task.name}"
        self.pipe, self.far_end = context.Pipe()
        self.process = context.Process(target=_work, args=(task.job, settings, device, self.far_end))

    def start(self) -> Connection:
        self.process.start()
        self.far_end.close()
        return self.pipe

    def listen(self) -> bool:
        """Takes the job's next message. False once it waits for its turn, or has ended."""
        try:
            message = self.pipe.recv()
        except (EOFError, ConnectionError):
            self.process.join()
            if self.process.exitcode:
                self.results.fail(self.title, f"Its process ended with code {self.process.exitcode}")
            self.pipe.close()
            return False
        if isinstance(message, Row):
            self.results.add(self.task.section, message)
        elif message is not READY:
            self.results.fail(self.title, message)
        return message is not READY

    def measure(self) -> None:
        while not self.pipe.closed:
            with suppress(ConnectionError):  # If the job died as it waited, `listen` says so.
                self.pipe.send(READY)
            while self.listen():
                pass

    def stop(self) -> None:
        if self.process.is_alive():
            self.process.terminate()
            self.process.join(timeout=3)
            self.process.kill()
        self.pipe.close()


def _work(job: Job, settings: Settings, device: torch.device, pipe: Connection) -> None:
    def wait_for_quiet() -> None:
        if device.type == "cuda":
            torch.cuda.empty_cache()
        pipe.send(READY)
        pipe.recv()

    # Ctrl-C is the parent's to handle. Being terminated unwinds the job, which closes its games and removes its files.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if device.type == "cuda":
            torch.cuda.set_device(device)
        for row in job(Bench(settings, device, wait_for_quiet)):
            pipe.send(row)
    except KeyboardInterrupt:
        pass
    except Exception as error:
        traceback.print_exc()
        pipe.send(f"{type(error).__name__}: {str(error).strip().partition(os.linesep)[0]}")
