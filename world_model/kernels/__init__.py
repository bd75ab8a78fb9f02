"""The one place that chooses between a Triton kernel and its PyTorch twin."""

from world_model.kernels.twins import cached_attention, new_cache, short_attention

__all__ = ["cached_attention", "new_cache", "short_attention"]
