"""The Responses API over a WebSocket."""

from descant.server.sockets.channel import EXTENSION, Hosted
from descant.server.sockets.door import Door, no_socket_here

__all__ = ["EXTENSION", "Door", "Hosted", "no_socket_here"]
