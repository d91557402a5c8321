"""OpenAI's Chat Completions."""

from descant.api.chat.request import read

__all__ = ["read"]
