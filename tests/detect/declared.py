"""A chat template that writes what a declaration says, for formats whose real template is not at hand."""

import json

from descant.formats.patterns import pieces
from descant.formats.writer import stop_marker, type_label

_RAW = {"json": "value if value is string else value | tojson", "python": "value | string"}
_TYPE_TESTS = {"string": "string", "boolean": "boolean", "null": "none", "integer": "integer", "number": "float"}
_TYPE_TESTS |= {"object": "mapping", "array": "iterable"}


def template_for(format):
    spelling = format.calls[0]
    calls = _calls(spelling)
    reasoning = _fill(format.reasoning[0], reasoning="message.reasoning_content") if format.thinks else "''"
    text, preamble = (_fill(p or format.text[0], text="message.content") for p in (format.text[0], format.preamble))
    parts = [
        f"{reasoning} if message.reasoning_content else ''",
        f"({preamble} if message.tool_calls else {text}) if message.content else ''",
        f"({_quoted(spelling.gap)} if message.content else '') ~ calls if message.tool_calls else ''",
    ]
    if format.text_after_calls:
        parts[1:] = parts[:0:-1]
    after_text, after_calls = (_quoted(stop_marker(format, after_calls=after) or "<|over|>") for after in (False, True))
    # A series of messages goes on as the turn began.
    head = format.joiner[max(format.joiner.rfind("<"), 0) :] if format.joiner else "<|turn|>assistant\n"
    return f"""{_arguments(spelling)}
{{%- if tools %}}<|turn|>tools {{{{ tools | tojson }}}}<|over|>{{% endif %}}
{{%- for message in messages %}}
    {{%- if message.role == 'assistant' %}}
        {{%- set calls %}}{calls}{{% endset %}}
        {{{{- {_quoted(head)} ~ [{", ".join(parts)}] | select | join({_quoted(format.joiner)}) }}}}
        {{{{- {_quoted(format.closing)} ~ ({after_calls} if message.tool_calls else {after_text}) }}}}
    {{%- else %}}<|turn|>{{{{ message.role }}}} {{{{ message.content }}}}<|over|>
    {{%- endif %}}
{{%- endfor %}}
{{%- if add_generation_prompt %}}{{{{ {_quoted(head)} }}}}{{% endif %}}"""


def _calls(spelling):
    fields = {"name": "call.function.name", "id": "call.id", "index": "loop.index0", "number": "loop.index"}
    call = _fill(spelling.call, arguments="arguments(call.function.arguments)", **fields)
    opener, closer = (_fill(end, **fields) for end in spelling.wrapper_ends)
    separator = f"('' if loop.first else {_quoted(spelling.separator)})"
    if not spelling.wraps_each:
        opener, closer = f"({opener} if loop.first else '')", f"({closer} if loop.last else '')"
    calls = "message.tool_calls or []" if spelling.parallel else "(message.tool_calls or [])[:1]"
    return f"{{% for call in {calls} %}}{{{{ {separator} ~ {opener} ~ {call} ~ {closer} }}}}{{% endfor %}}"


def _arguments(spelling):
    """A macro, `arguments`."""

    def each(pair, between="", over="given | items"):
        return f"{{% for key, value in {over} %}}{{{{ ('' if loop.first else '{between}') ~ {pair} }}}}{{% endfor %}}"

    raw, quote = f"({_RAW[spelling.values]})", _quoted(spelling.quote)
    label = " else ".join(f"'{type_label(spelling, kind)}' if value is {test}" for kind, test in _TYPE_TESTS.items())
    members = f"(arguments(value) if value is iterable and value is not string else {raw})"
    item = _fill(spelling.argument, key=_quoted(spelling.item), type="''", value=members)
    literal = f"{quote} ~ value ~ {quote} if value is string else {members}"
    literal = f"{quote} ~ {raw} ~ {quote}" if spelling.quotes_all else f"({literal})"
    tag = _fill(spelling.argument, key="key", type=f"({label})", value=members if spelling.syntax == "nested" else raw)
    in_list = "{% else %}{% for value in given %}"
    body = {
        "json": "{{ given | tojson }}",
        "python": "(" + each("key ~ '=' ~ value | tojson", ", ") + ")",
        "tags": each(tag),
        "nested": f"{{% if given is mapping %}}{each(tag)}{in_list}{{{{ {item} }}}}{{% endfor %}}{{% endif %}}",
        "gemma": "{% if given is mapping %}{{ '{' }}"
        + each(f"key ~ ':' ~ {literal}", ",")
        + f"}}{in_list}{{{{ ('[' if loop.first else ',') ~ {literal} }}}}{{% endfor %}}]{{% endif %}}",
    }[spelling.syntax]
    return f"{{% macro arguments(given) %}}{body}{{% endmacro %}}"


def _fill(pattern, **expressions):
    return " ~ ".join(expressions[part] if at % 2 else _quoted(part) for at, part in enumerate(pieces(pattern)))


def _quoted(text):
    return json.dumps(text, ensure_ascii=False)
