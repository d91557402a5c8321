"""The HTTP server."""

from descant.generate import Policy
from descant.server.settings import Limits, Settings
from descant.server.thread import serving

__all__ = ["Limits", "Policy", "Settings", "serving"]
