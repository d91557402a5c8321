"""Real llguidance and real xgrammar behind one interface, on small vocabularies made for each format."""

import re
from functools import cache

import numpy

from descant.conversation import Conversation, Message, ToolChoice
from descant.formats.writer import stop_marker
from descant.grammar import plan
from descant.parse import Parser
from descant.reply import collect
from descant.tokens import TokenTable

# How a vocabulary holds a format's markers: as special tokens, as added tokens that an engine takes for text, or not.
KINDS = ("special", "added", "spelled")

_MARKER = re.compile(r"\]<\]minimax\[>\[|｜DSML｜|<(?!/?｜DSML)[^\s<>]+>|\[/?[A-Z_]+\](?!\])")
_END = "<|end of test|>"
_WORDS = ['"', '", ', '"}', '": ', ", ", "}}", "],", "\n\n", "\n<", ">\n", "the", " a", "null", "True", "é", "🦜", "12"]


@cache
def toy_table(format, kind):
    """Bytes, then the format's own phrases as ordinary tokens, then its control tokens."""
    literals = list(format.literals())
    markers = [found for literal in literals for found in _MARKER.findall(literal)] + list(format.stop)
    controls = [*dict.fromkeys(markers if kind != "spelled" else format.stop), _END]
    apart = re.compile("|".join(map(re.escape, controls)))
    phrases = [part for literal in literals for whole in (literal, literal.strip()) for part in apart.split(whole)]
    phrases += [marker for marker in markers if marker not in controls]
    ordinary = dict.fromkeys([*(bytes([byte]) for byte in range(255)), *(p.encode() for p in phrases + _WORDS if p)])
    ids = {text: token for token, text in enumerate(controls, len(ordinary))}
    stops = frozenset(ids[marker] for marker in (*format.stop, _END))
    return TokenTable([*ordinary, *(text.encode() for text in controls)], ids, stops)


def request(tools=(), mode="auto", allowed=None, parallel=True, **fields):
    return Conversation((Message("user", "Hi"),), tuple(tools), ToolChoice(mode, allowed, parallel), **fields)


class Judge:
    """A format and a vocabulary. `matcher` is the engine's own, at the start of a request's grammar."""

    def __init__(self, format, kind="special"):
        self.format, self.kind, self.table = format, kind, toy_table(format, kind)
        self.end = self.table.controls[_END]
        self._controls = re.compile(f"({'|'.join(map(re.escape, sorted(self.table.controls, key=len)[::-1]))})")

    def encode(self, text):
        parts = enumerate(self._controls.split(text))
        spell, controls = self.table.spell, self.table.controls
        return [token for odd, part in parts for token in ([controls[part]] if odd % 2 else spell(part.encode()))]

    def source(self, conversation, start):
        return plan(conversation, self.format, start, self.table, self.dialect).constraint.source

    def accepts(self, conversation, text, start="turn", after_calls=True):
        stop = self.encode(stop_marker(self.format, after_calls=after_calls) or _END)
        matcher = self.matcher(conversation, start)
        return all(self.take(matcher, token) for token in self.encode(text) + stop)

    def walk(self, conversation, chooser, start="turn", limit=1500):
        """What the parser makes of a random path through the masks, and its text. None if it does not end."""
        matcher, ids = self.matcher(conversation, start), []
        # Phrases and markers are the likely tokens, so that free text ends soon, or comes close to ending.
        weights = [1 if len(piece) == 1 else 25 for piece in self.table.pieces]
        weights[ord('"')] = weights[ord("'")] = 60
        while not ids or ids[-1] not in self.table.stop_ids:
            allowed = self.allowed(matcher)
            assert allowed, f"a dead end after {self.table.decode(ids)!r}"
            ids += chooser.choices(allowed, [weights[token] for token in allowed])
            assert self.take(matcher, ids[-1]), f"the mask allowed the last token of {self.table.decode(ids)!r}"
            if len(ids) > limit:
                return None
        parser = Parser(self.format, conversation.tools, start=start, tokens=self.table)
        return collect(parser.feed_tokens(ids) + parser.finish("stop")), self.table.decode(ids)

    def _set_bits(self, mask):
        bits = numpy.unpackbits(numpy.frombuffer(mask, numpy.uint8), bitorder="little")
        return numpy.flatnonzero(bits[: len(self.table.pieces)]).tolist()


class _Vocabulary:
    """What llguidance asks of a tokenizer. As in llama.cpp, it knows one end token only."""

    bos_token_id = None

    def __init__(self, table, special, end):
        self.tokens, self.special_token_ids, self.eos_token_id = table.pieces, list(special), end
        self._spell = table.spell

    def __call__(self, data):
        return self._spell(data)


class Llguidance(Judge):
    dialect = "lark"

    def __init__(self, format, kind="special"):
        from llguidance import LLTokenizer, TokenizerWrapper

        super().__init__(format, kind)
        special = self.table.stop_ids if kind == "added" else self.table.controls.values()
        self._tokenizer = LLTokenizer(TokenizerWrapper(_Vocabulary(self.table, special, self.end)), slices=[])

    def matcher(self, conversation, start):
        from llguidance import LLMatcher

        matcher = LLMatcher(self._tokenizer, LLMatcher.grammar_from_lark(self.source(conversation, start)), log_level=0)
        assert not matcher.is_error(), matcher.get_error()
        return matcher

    def take(self, matcher, token):
        return matcher.consume_token(token)

    def allowed(self, matcher):
        mask = matcher.compute_bitmask()
        assert not matcher.is_error(), matcher.get_error()
        return self._set_bits(mask)


class Xgrammar(Judge):
    dialect = "structural_tag"

    def __init__(self, format, kind="special"):
        import xgrammar

        super().__init__(format, kind)
        vocabulary = xgrammar.TokenizerInfo(list(self.table.pieces), stop_token_ids=[self.end])
        self._compiler = xgrammar.GrammarCompiler(vocabulary, max_threads=1)
        self._mask = xgrammar.allocate_token_bitmask(1, len(self.table.pieces))

    def matcher(self, conversation, start):
        import xgrammar

        return xgrammar.GrammarMatcher(self._compiler.compile_structural_tag(self.source(conversation, start)))

    def take(self, matcher, token):
        return token in self.allowed(matcher) and matcher.accept_token(token)

    def allowed(self, matcher):
        matcher.fill_next_token_bitmask(self._mask)
        return self._set_bits(self._mask.numpy().tobytes())
