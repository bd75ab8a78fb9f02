"""From a clone or from nothing to an agent."""

from agents.training.run import train

__all__ = ["train"]
