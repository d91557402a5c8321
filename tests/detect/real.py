"""The corpus's templates, each examined once in a process, and their cases."""

from functools import cache

from descant.detect import examine_template
from tests.detect.renaming import reserved_tokens
from tests.support.corpus import corpus_files, corpus_lines

TEMPLATES = {path.stem: path for path in corpus_files("templates/*.jinja")}
REFUSED = "google-translategemma-4b-it"  # takes nothing but translation requests
NOT_RECOVERED = {
    # Its elements are named after keys, so `<|reserved_3|>` cannot be told from an argument. It is refused.
    ("MiniMax-M3", reserved_tokens),
    # The template HTML-escapes the new marker, and that is what is learned.
    ("mistralai-Ministral-3-14B-Reasoning-2512", reserved_tokens),
}

CASES = {}
for case in corpus_lines("cases/roundtrip.jsonl") + corpus_lines("cases/reports.jsonl"):
    if case.get("template"):
        CASES.setdefault(case["template"].removesuffix(".jinja"), []).append(case)


def source_of(name):
    return TEMPLATES[name].read_text(encoding="utf-8")


@cache
def examined(name):
    return examine_template(source_of(name))
