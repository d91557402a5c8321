"""A turn's tokens, and which of them wrote each part of each block."""

import codecs
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate

from descant.core import events as ev
from descant.core.tokens import TokenTable
from descant.trace.page.origins import Origin, origins
from descant.trace.passage import STARTS
from descant.trace.rerun import Rerun, RerunTurn


class TurnTokens:
    """Tokens are counted as they arrived, those that went unread included."""

    def __init__(self, rerun: Rerun, each: RerunTurn) -> None:
        self.ids = [token for moment in each.moments for token in moment.step.batch.ids]
        self.texts = texts_of(self.ids, rerun.tokens)
        self.origins = [Origin("unread")] * len(self.ids)
        self.parsed: dict[int, list[ev.Event]] = defaultdict(list)  # the parser's events, by the token that freed them
        self._read = _places_read(each)
        self._of_block: dict[int, list[int]] = defaultdict(list)
        self._content: dict[int, list[int]] = defaultdict(list)  # of each block, without a call's name
        self._freed: dict[int, list[tuple[int, int]]] = defaultdict(list)  # where each delta ends, and its token
        if self._read:
            self._trace_back(rerun, each)

    @property
    def last(self) -> range:
        """The token that ended the turn."""
        return range(self._read[-1], self._read[-1] + 1) if self._read else range(0)

    def of_read(self, read: range) -> range:
        return _span(self._read[read.start : read.stop])

    def of_block(self, block: int) -> range:
        return _span(self._of_block[block]) or self._that_freed(block, 0)

    def of_name(self, block: int) -> range:
        named = [place for place in self._of_block[block] if self.origins[place].role == "name"]
        return _span(named) or self.of_block(block)[:1]

    def of_characters(self, block: int, characters: range) -> range:
        """Find the tokens that spell a part of a block. What the parser added goes to the token that freed it."""
        content = self._content[block]
        first = bisect_right(content, characters.start, key=lambda place: self.origins[place].stop)
        end = bisect_right(content, characters.stop - 1, key=lambda place: self.origins[place].start)
        return _span(content[first:end]) or self._that_freed(block, characters.start)

    def _that_freed(self, block: int, character: int) -> range:
        deltas = self._freed[block]
        if not deltas:
            return self.last
        index = bisect_right(deltas, character, key=lambda delta: delta[0])
        _, place = deltas[min(index, len(deltas) - 1)]
        return range(place, place + 1)

    def _trace_back(self, rerun: Rerun, each: RerunTurn) -> None:
        released = _read_singly(rerun, each)
        places = [*self._read, self._read[-1]]  # the finish goes with the last token
        ids = each.turn.output_ids
        controls = {*rerun.tokens.controls.values(), *rerun.tokens.stop_ids}
        found = origins(texts_of(ids, rerun.tokens), [token in controls for token in ids], released)
        for place, origin in zip(self._read, found, strict=True):
            freed_by = place if origin.released_by is None else places[origin.released_by]
            self.origins[place] = origin._replace(released_by=freed_by)
            if origin.block is not None:
                self._of_block[origin.block].append(place)
            if origin.block is not None and origin.role != "name":
                self._content[origin.block].append(place)

        block = -1
        length = 0
        for place, events in zip(places, released, strict=False):
            for event in events:
                self.parsed[place].append(event)
                if isinstance(event, STARTS):
                    block += 1
                    length = 0
                elif isinstance(event, ev.DELTAS):
                    length += len(event.text)
                    self._freed[block].append((length, place))


def texts_of(ids: Sequence[int], tokens: TokenTable) -> list[str]:
    """Decode each token. A character that is split between tokens belongs to the last of them."""
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    return [decoder.decode(tokens.pieces[token], place == len(ids)) for place, token in enumerate(ids, 1)]


def _places_read(each: RerunTurn) -> list[int]:
    starts = accumulate((len(moment.step.batch.ids) for moment in each.moments), initial=0)
    return [start + step for start, moment in zip(starts, each.moments, strict=False) for step in range(moment.read)]


def _read_singly(rerun: Rerun, each: RerunTurn) -> list[list[ev.Event]]:
    """Read once more, a token at a time, which shows exactly when each event appears."""
    parser = rerun.parser(each.start)
    released = [parser.feed_tokens((token,)) for token in each.turn.output_ids]
    match each.turn.parsed[-1:]:
        case [ev.Finish(reason="length")]:
            released.append(parser.finish("length"))
        case [ev.Finish()]:
            released.append(parser.finish("stop"))
    return released


def _span(places: list[int]) -> range:
    return range(places[0], places[-1] + 1) if places else range(0)
