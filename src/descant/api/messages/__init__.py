"""Anthropic's Messages."""

from descant.api.messages.encoder import MessagesEncoder, error_body
from descant.api.messages.request import is_request, read
from descant.api.messages.thread import Thread, ThreadPast, inherited_fields, thread_of

__all__ = [
    "MessagesEncoder",
    "Thread",
    "ThreadPast",
    "error_body",
    "inherited_fields",
    "is_request",
    "read",
    "thread_of",
]
