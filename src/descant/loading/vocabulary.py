"""Encodes text with a model's vocabulary, keeping control tokens apart from their spelling.

Plain text goes through a copy of the tokenizer in which every control token has a secret name and no merge leads to
one, so no text can reach them. Each stretch of text between two control tokens is encoded alone, which is what the
ordinary tokenizer does too. Where a tokenizer treats text beside a token differently from
text at an end of the input, a stand-in token takes the neighbour's place and is then cut off.
"""

import json
import re
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import msgspec

from descant.core.bulk import join_gradually
from descant.core.conversation import JsonObject
from descant.core.packed_ids import PackedIds
from descant.core.surrogates import without_surrogates
from descant.errors import ModelError
from descant.loading import encoders
from descant.loading.hiding import hide_controls
from descant.loading.long_text import PORTION, Stretch, encode_in_portions
from descant.loading.vocabulary_cache import EncodingCache
from descant.loading.vocabulary_spec import added_token, is_control, read_pieces, with_added_tokens


class Marker(str):
    """The spelling of a control token, written by the prompt's own structure and never by a client."""

    __slots__ = ()


Part: TypeAlias = str | Marker

# Unicode's White_Space, which is what tokenizers strips. Python's own set is wider.
_WHITESPACE = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
_NO_FLAGS = added_token("", 0)
_CACHE_BYTES = 64 << 20  # about a hundred conversations of 100,000 tokens


class Vocabulary:
    """Built from the text or the decoded value of a `tokenizer.json`. Safe to share between threads."""

    pieces: Sequence[bytes]  # by id; an added token's piece is its spelling, and an unused id's is empty
    controls: Mapping[str, int]  # spelling to id, of each added token that is more than text

    def __init__(self, tokenizer: str | JsonObject, *, cache_bytes: int = _CACHE_BYTES) -> None:
        secret = "\U0010fffd" + secrets.token_hex(12)
        # A stand-in, by whether it is matched after normalisation.
        self._stand_ins = {False: f"{secret}raw.", True: f"{secret}normalized."}
        try:
            spec = _as_spec(tokenizer)
            self.pieces = read_pieces(spec)
            controls = list(filter(is_control, spec["added_tokens"]))
            plain = with_added_tokens(hide_controls(spec, secret), self._stand_in_tokens())
            ordinary = encoders.DeferredEncoder(msgspec.json.encode(spec))
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise ModelError(f"not a tokenizer.json: {type(error).__name__}: {error}") from None
        self.controls = {token["content"]: token["id"] for token in controls}
        self.special_ids = frozenset(token["id"] for token in controls if token["special"])
        self._flags: dict[int | None, JsonObject] = {token["id"]: token for token in controls}
        self._encode_ordinary: encoders.Encoder | None = ordinary
        self._encode_plain = _plain_encoder(plain, ordinary)
        self._control_spellings = _control_spellings(spec)
        self.cache = EncodingCache(cache_bytes)  # for all the models that have this vocabulary

    def encode(self, text: str) -> list[int]:
        """Encode as the ordinary tokenizer does, where a control token's spelling is that token. No BOS is added."""
        ordinary = self._encode_ordinary
        if ordinary is None:
            return self.encode_packed(text).as_list()
        return ordinary([without_surrogates(text)])[0]

    def encode_packed(self, text: str) -> PackedIds:
        """Do the same a little at a time, if a search can find the control tokens."""
        if self._control_spellings is None:
            return PackedIds.of(self.encode(text))
        return next(self.encode_each([self._parts(without_surrogates(text), self._control_spellings)]))

    def drop_ordinary_tokenizer(self) -> None:
        """Free half of the memory, if `encode` can do without. Until then the ordinary tokenizer checks the plain."""
        if self._control_spellings:
            self._encode_ordinary = None

    def encode_parts(self, parts: Iterable[str | int]) -> list[int]:
        """Encode text and control tokens. Text never becomes a control token, whatever it spells.

        A control token is its id, or a `Marker`; a marker that this vocabulary has no token for is text.
        """
        return next(self.encode_each([parts])).as_list()

    def encode_each(self, sequences: Iterable[Iterable[str | int]]) -> Iterator[PackedIds]:
        """Do as `encode_parts` does for several sequences of parts, in few calls of the tokenizer."""
        split = list(map(self._split, sequences))
        distinct = {item: None for items in split for item in items}
        stretches = [item for item in distinct if isinstance(item, Stretch)]
        encoded: dict[int | Stretch, PackedIds] = {
            item: PackedIds.of([item]) for item in distinct if isinstance(item, int)
        }
        encoded.update(zip(stretches, encode_in_portions(stretches, self._encode_plain), strict=True))
        for items in split:
            yield PackedIds.joined(map(encoded.__getitem__, items))

    def _parts(self, text: str, spellings: str) -> Iterator[str]:
        """Cut text at the spellings of control tokens. A search holds the GIL, so each covers only a portion."""
        search = re.compile(spellings).search
        longest = max(map(len, self.controls))
        start = 0
        place = 0
        while place < len(text):
            found = search(text, place, place + PORTION + longest)
            if found is None or found.start() >= place + PORTION:
                place += PORTION
                continue
            yield text[start : found.start()]
            yield Marker(found[0])
            start = place = found.end()
        yield text[start:]

    def _stand_in_tokens(self) -> list[JsonObject]:
        first_free = len(self.pieces)
        return [
            added_token(self._stand_ins[False], first_free, special=False, normalized=False),
            added_token(self._stand_ins[True], first_free + 1, special=False, normalized=True),
        ]

    def _split(self, parts: Iterable[str | int]) -> list[int | Stretch]:
        """Return the ids of the control tokens, and the text between them."""
        items: list[int | Stretch] = []
        before = None
        texts = []
        for token in parts:
            if isinstance(token, Marker):
                token = self.controls.get(token, token)
            if isinstance(token, str):
                texts.append(without_surrogates(token))
                continue
            if texts:
                items += self._stretch(join_gradually(texts), before, token)
            items.append(token)
            before = token
            texts = []
        return items + self._stretch(join_gradually(texts), before, None)

    def _stretch(self, text: str, before: int | None, after: int | None) -> list[Stretch]:
        """Return the text between two tokens, if any is left once they have taken their whitespace."""
        left = self._flags.get(before, _NO_FLAGS)
        right = self._flags.get(after, _NO_FLAGS)
        if left["rstrip"]:
            text = text.lstrip(_WHITESPACE)
        if right["lstrip"]:
            text = text.rstrip(_WHITESPACE)
        if not text:
            return []
        opener = ""
        if before is not None:
            opener = self._stand_ins[left["normalized"]]
        closer = ""
        # A normaliser that prepends a space does so to a token's spelling too, which then takes that space.
        if right["normalized"] and text.endswith(" "):
            closer = self._stand_ins[True]
        return [Stretch(opener, text, closer)]


def _plain_encoder(plain: JsonObject, ordinary: encoders.Encoder) -> encoders.Encoder:
    faster = None
    if encoders.LIBRARY_IS_SLOW:
        faster = encoders.faster_encoder(plain, ordinary)
    return faster or encoders.library_encoder(msgspec.json.encode(plain))


def _control_spellings(spec: JsonObject) -> str | None:
    """Make a pattern that finds the control tokens as the tokenizer does, or None if that takes more than a search."""
    found_first = [token for token in spec["added_tokens"] if not token["normalized"]]
    controls = list(filter(is_control, spec["added_tokens"]))
    if not controls or controls != found_first or any(token["single_word"] for token in controls):
        return None
    longest_first = sorted((token["content"] for token in controls), key=len, reverse=True)
    return f"({'|'.join(map(re.escape, longest_first))})"


def _as_spec(tokenizer: str | JsonObject) -> JsonObject:
    spec: Any = tokenizer
    if isinstance(tokenizer, str):
        spec = json.loads(tokenizer)
    return with_added_tokens(spec, []) | {"truncation": None, "padding": None}
