"""`python -m benchmarks`."""

from benchmarks.settings import Settings
from world_model.cli import run


def main(settings: Settings) -> None:
    from benchmarks.suite import run_suite

    if failures := run_suite(settings).failures:
        raise SystemExit(f"error: {len(failures)} job(s) failed: {', '.join(failures)}")


if __name__ == "__main__":
    run(main, Settings)
