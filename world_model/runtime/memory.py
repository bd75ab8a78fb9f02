"""How much a device can still hold."""

import psutil
import torch

from world_model.runtime.errors import InputError


def free_bytes(device: torch.device) -> int:
    if device.type != "cuda":
        return int(psutil.virtual_memory().available)
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    free, total = torch.cuda.mem_get_info(device)
    allowed = torch.cuda.get_per_process_memory_fraction(device) * total - torch.cuda.memory_allocated(device)
    return int(min(free + cached, allowed))


def require_room(batch_size: int, bytes_per_row: int, frame_size: tuple[int, int], device: torch.device) -> None:
    """Refuses a batch of dreams that cannot fit, before anything is allocated."""
    free, (height, width) = free_bytes(device), frame_size
    if batch_size * bytes_per_row > free:
        fits = free // bytes_per_row
        advice = f"a batch of {fits} would fit" if fits else "use smaller frames or shorter clips"
        raise InputError(
            f"A batch of {batch_size} at {height}x{width} needs about {batch_size * bytes_per_row / 2**30:.1f} GiB, "
            f"and {device} has {free / 2**30:.1f} GiB free: {advice}"
        )
