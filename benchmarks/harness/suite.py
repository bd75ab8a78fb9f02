"""Runs the chosen sections, and reports them. Each section is the module of its name, with a function `jobs`."""

import importlib

from benchmarks.harness.plot import draw
from benchmarks.harness.results import Results
from benchmarks.harness.runner import Task, run_tasks
from benchmarks.harness.settings import Settings
from world_model.runtime.devices import resolve_device
from world_model.runtime.hub import locate


def run_suite(settings: Settings) -> Results:
    device = resolve_device(settings.device)
    locate(settings.world)  # A mistyped world fails here, and not once in every job.
    results = Results(settings, device)
    tasks = []
    for section in dict.fromkeys(settings.sections):
        try:
            jobs = importlib.import_module(f"benchmarks.sections.{section}").jobs(settings, device.type == "cuda")
        except ImportError as error:
            results.fail(section, error.msg)
        else:
            tasks += [Task(section, name, job) for name, job in jobs.items()]
    try:
        run_tasks(tasks, settings, device, results)
    finally:
        results.show()
    draw(results, results.path.with_suffix(".png"))
    return results
