"""Harmony's message header, read as a bag of fields."""

import re
from typing import NamedTuple

from descant.formats import Header

# What a model may put after the channel to name the body's type.
_CONTENT_TYPES = ("json", "code", "xml", "text")


class Addressing(NamedTuple):
    recipient: str  # "" unless the message is a call
    is_reasoning: bool
    rest: str  # what follows the fields: the body, if the header never ended
    recipient_is_last: bool  # nothing follows the recipient, so a token limit may have cut it


class HeaderReader:
    def __init__(self, header: Header) -> None:
        self._header = header
        self._channels = (*header.reasoning_channels, *header.text_channels)
        self._recipient = re.compile(rf"{re.escape(header.recipient)}\s*([^\s{{<\"]+)")
        channels = "|".join(map(re.escape, self._channels))
        types = "|".join(_CONTENT_TYPES)
        self._field = re.compile(
            rf"\s*(?:{self._recipient.pattern}|(?:{re.escape(header.author)}|{types})(?=\s*$|\s*[{{\[]|\s+\S+=))"
        )
        self._channel = re.compile(rf"\s*({channels})")
        self._author = re.compile(rf"\s*{re.escape(header.author)}")
        self._word = re.compile(r"\s*\w*")

    def read(self, segments: list[tuple[str, str]]) -> Addressing:
        """`segments` holds each marker of the header with the text after it."""
        header, channel, rest = self._header, "", ""
        for marker, text in segments:
            position = 0
            if marker == header.constrain:
                position = _end(self._word, text)
            elif named := self._channel.match(text):
                channel, position = named[1], named.end()
            elif marker == header.channel and not self._field.match(text):
                channel = text.strip()
            else:
                position = _end(self._author, text)
            while fields := self._field.match(text, position):
                position = fields.end()
            rest = text[position:].removeprefix(" ")
        named_recipients = [found for _, text in segments for found in self._recipient.finditer(text)]
        recipients = [found for found in named_recipients if found[1] not in header.audiences]
        last = recipients[-1] if recipients else None
        return Addressing(
            recipient=last[1] if last else "",
            is_reasoning=channel in header.reasoning_channels,
            rest=rest,
            recipient_is_last=last is not None and last.string is segments[-1][1] and last.end() == len(last.string),
        )

    def is_body(self, rest: str, *, cut: bool) -> bool:
        """Whether what follows the fields of a header that never ended is something the model meant to say."""
        fields = (*self._channels, *_CONTENT_TYPES, self._header.author, self._header.recipient)
        return re.search(r"\w", rest) is not None and not (cut and any(f.startswith(rest.strip()) for f in fields))


def _end(pattern: re.Pattern[str], text: str) -> int:
    return found.end() if (found := pattern.match(text)) else 0
