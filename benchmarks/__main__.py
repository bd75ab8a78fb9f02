"""`python -m benchmarks`."""

from benchmarks.harness.settings import Settings
from world_model.runtime.cli import run


def main(settings: Settings) -> None:
    from benchmarks.harness.suite import run_suite

    if failures := run_suite(settings).failures:
        raise SystemExit(f"error: {len(failures)} job(s) failed: {', '.join(failures)}")


if __name__ == "__main__":
    run(main, Settings)
