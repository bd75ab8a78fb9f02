"""Speed, memory and transfer, each beside its baselines. `python -m benchmarks --help` lists the timings."""
