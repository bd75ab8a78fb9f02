"""The agent's network, its file, and the player that runs it."""

from agents.policy.network import PadPolicy
from agents.policy.player import PolicyPlayer

__all__ = ["PadPolicy", "PolicyPlayer"]
