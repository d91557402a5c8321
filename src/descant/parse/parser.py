"""The streaming parser: model output in, events out."""

import codecs
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from descant import events as ev
from descant.chat_shapes import ToolLike, read_tools
from descant.conversation import TurnStart
from descant.formats import Format, get_format
from descant.parse.blocks import Blocks
from descant.parse.decoding import decoding
from descant.parse.marks import CUT, STOP, Marks, without_surrogates
from descant.parse.messages import MessagePhrases, MessageReader
from descant.parse.scanner import Scanner
from descant.parse.toolset import Toolset
from descant.parse.turn import TurnReader
from descant.parse.turn_phrases import TurnPhrases
from descant.tokens import TokenTable

_SPELLED = Marks()
_DELTAS = (ev.ReasoningDelta, ev.TextDelta, ev.ArgumentsDelta)


class Parser:
    """Reads one turn of a model's output, in pieces of any size.

    `format` is a format, its name, or the path of a TOML file. `tools` are in the shape of any of the three APIs.
    `Model.parser` supplies the rest, and is the way to get a parser that takes token ids.
    """

    def __init__(
        self,
        format: Format | str | Path,
        tools: Iterable[ToolLike] | None = None,
        *,
        starts_in_reasoning: bool = False,
        start: TurnStart | None = None,
        tokens: TokenTable | None = None,
    ) -> None:
        self.format = get_format(format)
        self._decoding = decoding(tokens, self.format) if tokens else None
        self._texts = self._decoding.texts if self._decoding else {}
        self._partial_bytes = b""
        self._partial_spelling = ""
        self._finished = False

        marks = self._decoding.marks if self._decoding else _SPELLED
        toolset = Toolset(read_tools(tools))
        self._scanner, self._out = Scanner(marks), Blocks()
        phrases = _phrases(self.format, marks, bool(toolset), tokens is not None)
        reader = (
            TurnReader(self._scanner, self._out, toolset, phrases)
            if isinstance(phrases, TurnPhrases)
            else MessageReader(self._scanner, self._out, toolset, phrases)
        )
        self._turn = reader.read(start or ("reasoning" if starts_in_reasoning else "turn"))

    @property
    def in_reasoning(self) -> bool:
        """Whether a block of reasoning is open."""
        return self._out.in_reasoning

    @property
    def reasoning_tokens(self) -> int:
        """How many of the ids fed so far were spent on reasoning."""
        return self._out.reasoning_tokens

    def feed(self, text: str) -> list[ev.Event]:
        """Read a piece of text, in which a marker's spelling is the marker."""
        text = without_surrogates(text)
        if self._decoding:
            marked, held = self._decoding.mark(self._partial_spelling + text)
            self._partial_spelling = ""
            events = self._read(self._release() + marked)
            self._hold(spelling=held)
            return events
        flow = self._scanner.flow
        if flow and text and flow.run.content(text).end() == len(text):
            return [flow.delta(text)]
        return self._read(text)

    def feed_tokens(self, ids: Sequence[int]) -> list[ev.Event]:
        """Read token ids. Only a control token is its marker; the same spelling in ordinary tokens is text."""
        if len(ids) != 1:
            return _joined([event for token in ids for event in self.feed_tokens((token,))])
        self._out.clock += 1
        flow, text = self._scanner.flow, self._texts.get(ids[0])
        if flow and text and flow.run.content(text).end() == len(text):
            return [flow.delta(text)]
        if text and not self._partial_bytes and not self._partial_spelling:
            return self._read(text)
        return self._read_unusual(ids[0])

    def finish(self, reason: Literal["stop", "length"] = "stop") -> list[ev.Event]:
        """End the turn, because the model stopped or because it ran into the token limit."""
        if reason not in ("stop", "length"):
            raise ValueError(f"reason must be 'stop' or 'length', not {reason!r}")
        events = self._read(self._release() + (STOP if reason == "stop" else CUT))
        self._finished = True
        self._out.close("ok" if reason == "stop" else "truncated")
        finish = ev.Finish("tool_calls" if reason == "stop" and self._out.calls else reason)
        return [*events, *self._out.drain(), finish]

    def _read(self, text: str) -> list[ev.Event]:
        if self._finished:
            raise RuntimeError("this parser has finished its turn; make a new one for the next")
        self._scanner.push(text)
        next(self._turn, None)
        return self._out.drain()

    def _read_unusual(self, token: int) -> list[ev.Event]:
        """A control token, a piece of a character, or an id that the vocabulary lacks."""
        if not self._decoding:
            raise RuntimeError("token ids need a vocabulary: get the parser from Model.parser")
        if (mark := self._decoding.controls.get(token)) is not None:
            return self._read(self._release() + mark)
        pieces = self._decoding.pieces
        data = self._partial_bytes + (pieces[token] if 0 <= token < len(pieces) else "\ufffd".encode())
        text, used = codecs.utf_8_decode(data, "replace", False)
        self._partial_bytes = b""
        events = self._read(self._release() + text)
        self._hold(data=data[used:])
        return events

    def _hold(self, *, data: bytes = b"", spelling: str = "") -> None:
        self._partial_bytes, self._partial_spelling = data, spelling
        if data or spelling:
            self._scanner.flow = None

    def _release(self) -> str:
        """What was held for a character or a spelling that now cannot be completed."""
        text = self._partial_bytes.decode(errors="replace") + self._partial_spelling
        self._partial_bytes, self._partial_spelling = b"", ""
        return self._decoding.mark(text + "\0")[0][:-1] if self._decoding and text else text


@lru_cache(maxsize=256)
def _phrases(format: Format, marks: Marks, has_tools: bool, has_ids: bool) -> TurnPhrases | MessagePhrases:
    if has_ids:  # stop tokens are known by id, so their spellings are text
        format = replace(format, stop=tuple(marker for marker in format.stop if marker in marks.spellings))
    return MessagePhrases(format, format.header, marks) if format.header else TurnPhrases(format, marks, has_tools)


def _joined(events: list[ev.Event]) -> list[ev.Event]:
    """One delta for each stretch of a block."""
    joined: list[ev.Event] = []
    texts: list[str] = []
    for event, following in zip(events, [*events[1:], None], strict=False):
        if isinstance(event, _DELTAS):
            texts.append(event.text)
            if type(following) is type(event):
                continue
            event, texts = type(event)("".join(texts)), []
        joined.append(event)
    return joined
