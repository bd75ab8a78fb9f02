"""Runs a command as on a smaller GPU: python -m benchmarks.capped GIB MODULE [ARGUMENT ...]"""

import runpy
import sys

import torch


def cap_memory(gib: float) -> None:
    """Holds PyTorch's allocator on this process's GPU, and with it what `free_bytes` reports."""
    total = torch.cuda.get_device_properties().total_memory
    torch.cuda.set_per_process_memory_fraction(min(1.0, gib * 2**30 / total))


if __name__ == "__main__":
    _, limit, *sys.argv = sys.argv
    if torch.cuda.is_available():
        cap_memory(float(limit))
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
