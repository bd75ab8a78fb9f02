"""PPO that stays on the device."""

from agents.ppo.algorithm import DevicePPO

__all__ = ["DevicePPO"]
