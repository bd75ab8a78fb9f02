"""Which device to compute on, and in which precision."""

import torch


def resolve_device(name: str | torch.device = "auto") -> torch.device:
    """The named device, or for "auto" a CUDA GPU where there is one. An absent device is an error."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise ValueError(f"Unknown device {name!r}: expected 'auto', 'cpu', 'cuda' or 'cuda:N'") from error
    if device.type == "cpu":
        return torch.device("cpu")
    present = torch.accelerator.current_accelerator(check_available=True)
    count = torch.accelerator.device_count() if present is not None and present.type == device.type else 0
    if (device.index or 0) >= count:
        raise ValueError(f"Device {name!r} is not available: PyTorch sees {count} {device.type} device(s) here")
    return torch.device(device.type, torch.accelerator.current_device_index() if device.index is None else device.index)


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
