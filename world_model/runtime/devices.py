"""Which device to compute on, and in which precision."""

import sys
from functools import cache

import torch

from world_model.runtime.errors import InputError


def resolve_device(name: str | torch.device = "auto") -> torch.device:
    """The named device, or for "auto" a CUDA GPU where there is one. An absent device is an error."""
    if name == "auto":
        name = _best_device()
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise InputError(f"Unknown device {name!r}: expected 'auto', 'cpu', 'cuda' or 'cuda:N'") from error
    if device.type == "cpu":
        return torch.device("cpu")
    present = torch.accelerator.current_accelerator(check_available=True)
    count = torch.accelerator.device_count() if present is not None and present.type == device.type else 0
    if (device.index or 0) >= count:
        raise InputError(f"Device {name!r} is not available: PyTorch sees {count} {device.type} device(s) here")
    return torch.device(device.type, torch.accelerator.current_device_index() if device.index is None else device.index)


@cache
def _best_device() -> str:
    """A GPU that this PyTorch has no code for is available too, and fails at its first kernel."""
    if not torch.cuda.is_available():
        return _chosen("cpu", "PyTorch sees no CUDA GPU")
    try:
        torch.ones(1, device="cuda").add(1).item()
    except RuntimeError as error:
        return _chosen("cpu", f"this PyTorch cannot run {torch.cuda.get_device_name()} ({str(error).splitlines()[0]})")
    return _chosen("cuda", torch.cuda.get_device_name())


def _chosen(name: str, reason: str) -> str:
    print(f"Computing on {name}: {reason}.", file=sys.stderr)
    return name


class LateFault:
    """An error that a GPU reports without being waited for, so that it may come a few steps late. It is raised once."""

    def __init__(self, device: torch.device) -> None:
        self._on_gpu = device.type == "cuda"
        self._seen = torch.zeros((), dtype=torch.bool, device=device)
        self._seen_on_host = torch.zeros((), dtype=torch.bool, pin_memory=self._on_gpu)

    def check(self, failed: torch.Tensor, message: str) -> None:
        self._seen |= failed
        self._seen_on_host.copy_(self._seen, non_blocking=self._on_gpu)
        if self._seen_on_host:
            self._seen_on_host.copy_(self._seen.zero_())
            raise InputError(message + ", now or in a recent step" * self._on_gpu)


def compute_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware has it. Emulated, it is far slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def mixed_precision(device: torch.device) -> torch.autocast:
    """Autocast to `compute_dtype`. Casts are not cached, since a cached one would outlive a CUDA graph's capture."""
    return torch.autocast(device.type, torch.bfloat16, compute_dtype(device) == torch.bfloat16, cache_enabled=False)
