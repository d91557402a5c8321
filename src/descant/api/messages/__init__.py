"""Anthropic's Messages."""

from descant.api.messages.encoder import error_body
from descant.api.messages.request import is_request, read

__all__ = ["error_body", "is_request", "read"]
