"""An independent judge of OpenAI- and Anthropic-compatible endpoints. It shares no code with Descant's encoders."""

from descant.check.reading import Api, Call, Finding, Reading
from descant.check.rules import read_reply, read_stream

__all__ = ["Api", "Call", "Finding", "Reading", "read_reply", "read_stream"]
