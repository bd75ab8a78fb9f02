"""Recording a game into a store."""

from agents.recording.jobs import RecordSettings, record

__all__ = ["RecordSettings", "record"]
