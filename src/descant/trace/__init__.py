"""Traces: recording a request, replaying it without its model, and drawing it."""

from descant.trace.folder import TraceFolder
from descant.trace.recorder import Recorder, Served

__all__ = ["Recorder", "Served", "TraceFolder"]
