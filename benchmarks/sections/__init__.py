"""One module for each section of `python -m benchmarks`."""
