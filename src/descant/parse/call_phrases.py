"""What the parser looks for around the calls of one format.

A format lists one or more *spellings*, which are ways to write a call. Each is taken apart like this:

    <tool_call>  <function=NAME>  ...arguments...  </function>  </tool_call>
    wrapper      opener                            closer       wrapper
    opener                                                      closer

Three sets of phrases are made from the parts of all spellings:

- The *heads* are the ways a call can begin: everything up to its arguments, with or without the wrapper.
- The *closers* are what may follow a call. Models drop and repeat them, so any of them is accepted anywhere.
- The *boundary* tells the readers of arguments where a call ends even though a value is still open.
"""

import re
from collections.abc import Callable
from functools import cached_property

from descant.core.surrogates import PARSER_MARKS, STOP
from descant.formats import Format
from descant.formats.patterns import literals, split
from descant.parse.arguments import ArgumentPhrases
from descant.parse.boundary import Boundary
from descant.parse.choices import Alternatives, Kind, Option
from descant.parse.head_phrases import Head, HeadPhrases
from descant.parse.loose import markers_in, spaced
from descant.parse.marks import ParserMarks
from descant.parse.phrases import (
    EMPTY,
    END,
    NOTHING,
    SPACE,
    Phrase,
    ahead,
    chars,
    either,
    exact,
    initial,
    maybe,
    one_of,
    seq,
)
from descant.parse.slips import cut_tags, tags_in
from descant.parse.spelling_parts import SpellingParts, is_marked

_BETWEEN_TAGS = re.compile(r"(?<=[>`])\s*(?=<)")


_AFTER_A_TAG = chars(rf"\s<{STOP}{chr(PARSER_MARKS[0])}-{chr(PARSER_MARKS[-1])}")


_QUOTED_WORD = seq(exact('"'), chars("A-Za-z_"))


class CallPhrases:
    def __init__(self, format: Format, marks: ParserMarks, has_tools: bool) -> None:
        self._format = format
        self._marks = marks
        self._has_tools = has_tools
        self._shapes = [SpellingParts(spelling) for spelling in format.calls]
        self._repeated_openers: dict[SpellingParts, Alternatives] = {}
        self.numbers_calls = any("{name}:{index}" in spelling.call for spelling in format.calls)
        self.tag_words = frozenset(re.findall(r"\w+", " ".join(spelling.argument for spelling in format.calls)))
        self.stop = one_of(exact(marks.mark(marker)) for marker in format.stop)
        self._heads = HeadPhrases(self._shapes, marks, self.stop)

    @cached_property
    def heads(self) -> list[tuple[Phrase, Head, str]]:
        """Each way that a call can begin outside a wrapper, with the text of its pattern."""
        return [entry for entry in self._heads.all() if entry[1].trusted or self._has_tools]

    @cached_property
    def closers(self) -> list[Option]:
        """The closers of every spelling. They may be missing or repeated, so all are looked for after any call."""
        return self._closers(lambda closer: True)

    @cached_property
    def late_closers(self) -> list[Option]:
        """The closers that still count once the wrapper has closed. A code fence then belongs to the text."""
        return self._closers(lambda closer: not closer.lstrip().startswith("`"))

    @cached_property
    def closing(self) -> Alternatives:
        return Alternatives(_after_space(self.closers))

    @cached_property
    def after_wrapper(self) -> Alternatives:
        if self.late_closers == self.closers:
            return self.closing
        return Alternatives(_after_space(self.late_closers))

    @cached_property
    def after_call(self) -> Alternatives:
        """What may follow a call inside a wrapper: the next call, or a closer."""
        options = []
        slipped = []
        for shape in self._shapes:
            separator = maybe(either(chars(",;"), self._heads.any_of(shape.spelling.separator)))
            if is_marked(shape.spelling.separator) and shape.spelling.wraps_each:
                separator = EMPTY  # the next message has a wrapper of its own
            trusted = shape.is_marked and not shape.has_wrapper
            head = Head(shape, wrapped=not shape.has_wrapper, trusted=trusted, continues=True)
            next_call = spaced(separator, self._heads.head(shape, shape.opener, sure=True))
            options.append(Option(Kind.CALL, next_call, head))
            for phrase, runs_on in self._heads.slipped_openers(shape, anywhere=shape.has_wrapper):
                slipped_head = head._replace(slipped=True, runs_on=runs_on)
                slipped.append(Option(Kind.CALL, spaced(separator, phrase), slipped_head))
        return Alternatives(_after_space([*options, *slipped, *self.closers]))

    def repeated_opener(self, shape: SpellingParts) -> Alternatives:
        """Match the last tag of a call's opener once more, if it ends with one."""
        if shape not in self._repeated_openers:
            last_tags = [tag for tag in tags_in(shape.opener) if shape.opener.rstrip().endswith(tag)]
            self._repeated_openers[shape] = Alternatives(
                _after_space([Option(Kind.SLIP, self._heads.any_of(*last_tags))])
            )
        return self._repeated_openers[shape]

    @cached_property
    def arguments(self) -> ArgumentPhrases:
        """What the readers of arguments look for, with the boundary at which they must give up."""
        shapes = self._shapes
        call_closers = [shape.closer for shape in shapes]
        call_closer = self._heads.any_of(*filter(is_marked, [*call_closers, *_parts(*call_closers)]))
        wrapper_closer = self._heads.any_of(
            *(shape.wrapper_closer for shape in shapes if is_marked(shape.wrapper_closer))
        )
        starts = [self._heads.start_of(shape) for shape in shapes if shape.is_marked]
        starts += [literals(shape.opener)[0] for shape in shapes if markers_in(shape.opener.partition("{")[0])]
        next_call = either(self._heads.any_of(*starts), self._heads.any_of(self._format.joiner))
        closers = either(spaced(call_closer, maybe(wrapper_closer)), wrapper_closer)
        over = spaced(maybe(self.stop), exact(STOP))
        reasoning_closers = (split(pattern, "reasoning")[1] for pattern in self._format.reasoning)
        others = either(wrapper_closer, next_call, self.stop)
        cut_closer = spaced(self._cut_closer(), either(call_closer, others, exact(STOP)))
        boundary = Boundary(
            ends=either(call_closer, others, cut_closer),
            closes=either(call_closer, wrapper_closer, self.stop, END),
            follows_value=either(self._unquoted(call_closer, others), others, cut_closer),
            resumes=either(
                *map(self._next_in_list, shapes), self._heads.any_of(*filter(markers_in, reasoning_closers))
            ),
            breaks_line=either(spaced(call_closer, wrapper_closer), spaced(closers, either(next_call, self.stop, END))),
            breaks_json=one_of(self._unescaped_call(shape, closers) for shape in shapes),
            breaks_raw=spaced(closers, one_of(map(self._raw_call, shapes))),
            breaks=spaced(closers, over),
        )
        if not any(shape.spelling.argument for shape in shapes):
            boundary = boundary._replace(breaks=either(boundary.breaks, spaced(self.stop, exact(STOP))))
        return ArgumentPhrases(self._format, self._marks, boundary)

    def _cut_closer(self) -> Phrase:
        closers = [closer for shape in self._shapes for closer in (shape.closer, shape.wrapper_closer)]
        return self._heads.any_of(*cut_tags(*closers))

    def _unquoted(self, call_closer: Phrase, others: Phrase) -> Phrase:
        """Match a call's closer, but not where it is only being quoted.

        It is quoted if the wrapper has yet to close and words follow on the same line.
        """
        if not all(is_marked(shape.wrapper_closer) for shape in self._shapes):
            return call_closer
        closers = [shape.closer for shape in self._shapes]
        whole = self._heads.any_of(*filter(is_marked, closers))
        part = self._heads.any_of(*filter(is_marked, _parts(*closers)))
        blank = chars(r" \t", 0, 8)
        line_end = either(chars(r"\r\n"), END)
        after_whole = seq(whole, blank, either(line_end, initial(either(call_closer, others))))
        after_part = seq(part, blank, either(line_end, others, spaced(self._cut_closer(), others)))
        return either(after_whole, after_part)

    def _closers(self, wanted: Callable[[str], bool]) -> list[Option]:
        """List the closers of calls, then those of wrappers, and then those that belong elsewhere but stray here."""
        shapes = self._shapes
        calls = [shape.closer for shape in shapes]
        wrappers = [shape.wrapper_closer for shape in shapes]
        arguments = (split(shape.spelling.argument, "value")[1] for shape in shapes)
        others = [*arguments, *_parts(*calls, *wrappers), self._format.closing]
        groups = {Kind.CALL_CLOSER: calls, Kind.WRAPPER_CLOSER: wrappers, Kind.CLOSER: others}
        options = [Option(kind, self._heads.any_of(*filter(wanted, closers))) for kind, closers in groups.items()]
        if not any(shape.opener.startswith("]") for shape in shapes):
            ends_list = any(shape.is_list and not shape.wrapper_closer.strip() for shape in shapes)
            bracket = spaced(maybe(exact(",")), exact("]"))
            if ends_list:
                options.append(Option(Kind.WRAPPER_CLOSER, bracket))
            else:
                options.append(Option(Kind.CLOSER, bracket))
        openers = self._heads.any_of(
            *filter(markers_in, (self._heads.start_of(shape) for shape in shapes if shape.is_marked))
        )
        options.append(Option(Kind.CLOSER, spaced(openers, ahead(either(self.stop, END)))))  # in place of its closer
        options.append(Option(Kind.CLOSER, seq(self._cut_closer(), ahead(_AFTER_A_TAG))))
        options.append(Option(Kind.CLOSER, spaced(chars(",;"), ahead(either(self.stop, END)))))
        stray_brackets = "}"
        if any(shape.spelling.syntax == "python" for shape in shapes):
            stray_brackets += ")"
        return [*options, Option(Kind.CLOSER, chars(stray_brackets))]

    def _next_in_list(self, shape: SpellingParts) -> Phrase:
        """Match a later call that no marker announces."""
        if markers_in(shape.opener) or (shape.has_wrapper and shape.spelling.wraps_each):
            return NOTHING
        separator = chars(r"\n")
        if shape.spelling.separator.strip():
            separator = chars(",;")
        return spaced(separator, self._heads.head(shape, "", sure=False))

    def _unescaped_call(self, shape: SpellingParts, closers: Phrase) -> Phrase:
        """Match a later call, up to a quote that would end a valid JSON string just before a word."""
        if shape.spelling.syntax != "json":
            return NOTHING
        if shape.roles:
            call = spaced(exact("{"), seq(exact('"'), one_of(map(exact, shape.roles))))
        else:
            call = spaced(self._heads.phrase(shape.opener), exact("{"), _QUOTED_WORD)
        if markers_in(shape.opener):
            return spaced(maybe(closers), call)
        if shape.has_wrapper and shape.spelling.wraps_each:
            return spaced(maybe(closers), self._heads.phrase(self._heads.start_of(shape)), call)
        if shape.roles:
            return spaced(exact("}"), chars(",;"), call)
        return NOTHING

    def _raw_call(self, shape: SpellingParts) -> Phrase:
        """Match a later call with raw values, up to where its arguments begin."""
        if shape.spelling.syntax not in ("tags", "nested", "gemma") or not shape.is_marked:
            return NOTHING
        wrapper = EMPTY
        if shape.has_wrapper and shape.spelling.wraps_each:
            wrapper = self._heads.phrase(self._heads.start_of(shape))
        return spaced(wrapper, self._heads.head(shape, "", sure=False))


def _parts(*closers: str) -> list[str]:
    """List the tags of each closer that has several, any of which a model may leave out."""
    return [part for closer in closers for part in _BETWEEN_TAGS.split(closer) if part != closer]


def _after_space(options: list[Option]) -> list[Option]:
    return [option._replace(phrase=seq(SPACE, option.phrase)) for option in options if option.phrase is not NOTHING]
