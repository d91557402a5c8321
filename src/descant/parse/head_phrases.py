"""The ways that a call can begin: everything up to its arguments, well formed or with one slip."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from descant.core.surrogates import SURROGATES
from descant.formats import CallSpelling
from descant.formats.patterns import fill, literals, split
from descant.parse.bracketed import BARE_KEY
from descant.parse.loose import LAYOUT, QUOTE, any_of, loosely, markers_in, spaced
from descant.parse.marks import ParserMarks
from descant.parse.phrases import (
    EMPTY,
    END,
    SPACE,
    Phrase,
    ahead,
    chars,
    either,
    exact,
    field,
    maybe,
    one_of,
    seq,
)
from descant.parse.slips import cut_tags, in_same_namespace, slips, tags_in
from descant.parse.spelling_parts import SpellingParts, is_marked

_NO_OBJECT = either(exact("null"), exact('""'), exact('"{'))
_CALL_ID = re.compile(r"[\w.]*\{name\}:\{index\}")
_WHOLE_WORD = field("name", chars(r"\w\-.", 1, 192))
_UNSPACED = chars(rf"^\s<{SURROGATES}", 0, 128)


class Head(NamedTuple):
    """How a call began. One that is not `trusted` needs a declared name."""

    shape: SpellingParts
    wrapped: bool
    trusted: bool
    continues: bool = False  # it follows another call, in whatever wrapper that had
    slipped: bool = False
    runs_on: bool = False  # no tag ends the name, which may be only the start of what was found


class HeadPhrases:
    def __init__(self, shapes: list[SpellingParts], marks: ParserMarks, stop: Phrase) -> None:
        self._shapes = shapes
        self._marks = marks
        self._stop = stop

    def all(self) -> list[tuple[Phrase, Head, str]]:
        """List each way that a call can begin outside a wrapper, with the text of its pattern."""
        return [*self._wrapped_heads(), *self._slipped_heads(), *self._unwrapped_heads()]

    def _wrapped_heads(self) -> Iterator[tuple[Phrase, Head, str]]:
        for shape in self._shapes:
            wrapper = self.phrase(fill(shape.wrapper_opener, name="{id}"))
            if shape.has_wrapper and markers_in(shape.wrapper_opener) and "{name}" not in shape.wrapper_opener:
                wrapper = spaced(wrapper, maybe(wrapper))  # a repeated opener is markup too
            bracket = _list_opener(shape)
            if shape.has_wrapper or shape.roles:
                bracket = maybe(bracket)
            pattern = shape.wrapper_opener + "[" * shape.is_list + shape.opener
            head = self.head(shape, pattern, sure=shape.is_marked)
            yield spaced(wrapper, bracket, head), Head(shape, wrapped=True, trusted=shape.is_marked), pattern
            if shape.is_marked and not shape.roles:
                # The call broke off before it proved well formed, so only a declared name can vouch for it.
                after = either(self._stop, END, self.phrase(self.start_of(shape)))
                ended = spaced(wrapper, bracket, self.phrase(shape.opener), ahead(after))
                yield ended, Head(shape, wrapped=True, trusted=False), pattern

    def _slipped_heads(self) -> Iterator[tuple[Phrase, Head, str]]:
        """Yield heads with one slip. Each still begins as a well-formed one does, so no more text is held back."""
        for shape in self._shapes:
            if not shape.is_marked:
                continue
            head = Head(shape, wrapped=True, trusted=False, slipped=True)
            pattern = shape.wrapper_opener + "[" * shape.is_list + shape.opener
            wrapper = fill(shape.wrapper_opener, name="{id}")
            bracket = maybe(_list_opener(shape))
            for phrase, runs_on in self.slipped_openers(shape, anywhere=shape.has_wrapper):
                yield spaced(self.phrase(wrapper), bracket, phrase), head._replace(runs_on=runs_on), pattern
            wrappers = [*slips(wrapper), *in_same_namespace(wrapper)]
            if wrapper != shape.wrapper_opener:
                wrappers = []  # it names a recipient, and with a slip could be the header of any message
            slipped_wrapper = self.any_of(*(slip for slip in wrappers if _begins_alike(slip, wrapper)))
            yield spaced(slipped_wrapper, bracket, self.head(shape, "", sure=False)), head, pattern
            in_json = _as_json(shape)
            if in_json:
                phrase = spaced(self.phrase(in_json.wrapper_opener), self.head(in_json, "", sure=False))
                yield phrase, head._replace(shape=in_json), pattern

    def slipped_openers(self, shape: SpellingParts, *, anywhere: bool) -> Iterator[tuple[Phrase, bool]]:
        """Yield each phrase, and whether its name may run on. Unless a slip can be `anywhere`, it spares the start."""
        if shape.roles:
            if shape.has_wrapper:  # templates that show doubled braces teach them to the model
                yield spaced(exact("{"), self.head(shape, "", sure=False)), False
            return
        openers = slips(shape.opener, keeping="{name}")
        if '"{name}"' not in shape.opener:
            openers.append(fill(shape.opener, name='"{name}"'))
        kept = [opener for opener in openers if _begins_alike(opener, shape.opener)]
        if anywhere:
            kept = list(filter(is_marked, openers))
        yield seq(self.any_of(*kept), ahead(seq(SPACE, self.arguments_start(shape, sure=False)))), False

        if anywhere and shape.opener.rstrip().endswith(">"):  # the slip is in what follows
            yield self.phrase(shape.opener), False
        before_name, after_name = split(shape.opener, "name")
        if _CALL_ID.search(shape.opener):  # the id may have lost its punctuation
            yield self.any_of(_CALL_ID.sub("{name}", shape.opener)), False
        if shape.spelling.argument and not after_name.strip():
            tags = [*tags_in(shape.spelling.argument), *cut_tags(shape.spelling.argument, shape.closer)]
            later_tag = seq(LAYOUT, _UNSPACED, self.any_of(*tags))
            yield spaced(self.phrase(before_name), seq(_WHOLE_WORD, ahead(later_tag))), True

    def _unwrapped_heads(self) -> Iterator[tuple[Phrase, Head, str]]:
        for shape in self._shapes:
            stands_alone = len(shape.opener.partition("{name}")[0].strip()) > 1 or shape.roles
            if not shape.has_wrapper or not (stands_alone or shape.is_list):
                continue
            bracket = _list_opener(shape)
            pattern = "["
            if stands_alone:
                bracket = maybe(bracket)
                pattern = shape.opener
            head = spaced(bracket, self.head(shape, "", sure=False))
            yield head, Head(shape, wrapped=False, trusted=False), pattern

    def head(self, shape: SpellingParts, pattern: str, *, sure: bool) -> Phrase:
        """Match a call up to its arguments. Unless two markers in `pattern` make it certain, those must begin too."""
        opener = self.phrase(shape.opener)
        if shape.roles:
            first_key = seq(QUOTE, one_of(map(exact, shape.roles)), QUOTE)
            if sure and shape.has_wrapper:
                first_key = QUOTE
            return seq(opener, ahead(seq(SPACE, first_key)))
        if sure and markers_in(pattern) > 1 and not shape.opener.rstrip().endswith("}"):
            return opener
        return seq(opener, ahead(seq(SPACE, self.arguments_start(shape, sure=sure))))

    def arguments_start(self, shape: SpellingParts, *, sure: bool) -> Phrase:
        spelling = shape.spelling
        if spelling.argument:
            follows = self.any_of(split(spelling.argument, "key")[0], shape.closer)
            if sure:
                follows = either(follows, exact("{"))
        elif spelling.syntax == "python":
            follows = exact("(")
            if not sure:
                follows = spaced(follows, either(BARE_KEY, exact(")"), exact("**"), END))
        else:
            follows = exact("{")
            if is_marked(shape.closer):
                follows = either(follows, self.any_of(shape.closer))
            if sure and not shape.opener.rstrip().endswith("}"):  # right after a name, `null` could be its end
                follows = either(follows, _NO_OBJECT)
        return follows

    def start_of(self, shape: SpellingParts) -> str:
        """Return the first fixed words of a call."""
        if shape.has_wrapper:
            return literals(shape.wrapper_opener)[0]
        return literals(shape.opener)[0]

    def phrase(self, pattern: str) -> Phrase:
        return loosely(pattern, self._marks)

    def any_of(self, *patterns: str) -> Phrase:
        return any_of(patterns, self._marks)


def _as_json(shape: SpellingParts) -> SpellingParts | None:
    """Give the spelling that a model falls back on, which is the common JSON call inside its own outermost tags."""
    if shape.spelling.syntax == "json" or shape.is_list:
        return None
    wrapper = shape.spelling.wrapper
    if not shape.has_wrapper:
        wrapper = f"{split(shape.opener, 'name')[0]}{{call}}{shape.closer}"
    return SpellingParts(CallSpelling(call='{"name": "{name}", "arguments": {arguments}}', wrapper=wrapper))


def _begins_alike(slipped: str, pattern: str) -> bool:
    return is_marked(slipped) and slipped[:2] == pattern[:2]


def _list_opener(shape: SpellingParts) -> Phrase:
    """Match the bracket before a list of calls. Calls that are JSON objects may come in one in any format."""
    if shape.is_list or shape.roles:
        return exact("[")
    return EMPTY
