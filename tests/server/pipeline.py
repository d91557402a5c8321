"""A request's bytes taken to the reply's bytes, as the server does it but without sockets. The fuzzer drives this."""

import asyncio
import tempfile
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from descant.api import READERS, Options, responses
from descant.api.body import read_body
from descant.api.wire import encode, openai_error
from descant.check import read_reply, read_stream
from descant.config import Policy
from descant.core.validate import convert
from descant.engines import ReplayEngine
from descant.errors import OutputError, RequestError
from descant.formats import get_format
from descant.formats.writer import write_turn
from descant.model import Model
from descant.runner import Runner
from tests.support import templates, vocabularies
from tests.support.small_models import small_folder, small_model

FORMATS = ("harmony", "hermes", "qwen3_xml", "json_array")
DIALECTS = (None, "lark", "gbnf", "structural_tag", "json_schema")
TURNS = (
    {"reasoning": "Hm.", "text": "Rain. END"},
    {"text": '{"city": "Oslo"}'},
    {"text": "So.", "calls": [("weather", {"city": "Oslo", "days": 2, "stops": [{"next": {}}]})]},
    {"calls": [("shell__run", {"input": "go on"}), ("weather", {"unit": "C"})]},
)

_TEMPLATES = {"hermes": templates.HERMES, "qwen3_xml": templates.QWEN_XML, "json_array": templates.CHATML}
_HARMONY_CONTROLS = [f"<|{name}|>" for name in "start end message channel constrain return call".split()]  # noqa: SIM905
_OPTIONS = Options()


@cache
def model_in(format):
    """On a vocabulary of bytes, so it loads at once."""
    if format != "harmony":
        return small_model(_TEMPLATES[format])
    with tempfile.TemporaryDirectory() as scratch:
        controls = ["<s>", "</s>", *_HARMONY_CONTROLS]
        return Model.load(small_folder(Path(scratch, "small"), vocabularies.HARMONY_TEMPLATE, controls=controls))


def serve_bytes(api, data, format="harmony", dialect="lark", turn=0):
    """The refusal, or None for a reply that keeps its protocol. Whatever this raises would have been a 500."""
    model = model_in(format)
    reasons = {} if get_format(format).reasoning else {"reasoning": ""}
    engine = ReplayEngine([write_turn(model.format, **TURNS[turn] | reasons)], batch_size=16, context_length=1 << 16)
    return asyncio.run(_serve(api, data, model, engine, dialect))


async def _serve(api, data, model, engine, dialect):
    info = replace(await engine.start(model.tokens, model.encode), dialect=dialect, ignores_constraints=False)
    runner = Runner(model, engine, info, Policy())
    try:
        body = read_body(data)
        request = READERS[api](body, _OPTIONS)
        job = runner.prepare(request.conversation, choices=min(request.choices, 2))
    except RequestError as error:
        encode(openai_error(error))
        return error
    if api == "responses":
        encode([responses.listed(item) for item in responses.identified(convert(body, responses.Links).items, 0)])
    if request.choices <= 2:
        await _reply(api, request, runner, job)
    return None


async def _reply(api, request, runner, job):
    encoder = request.encoder
    frames = [encoder.start(job.prompt.token_ids), encoder.heartbeat()]
    try:
        frames += [encoder.feed(*progress) async for progress in runner.run(job)]
    except (OutputError, RequestError) as error:
        encoder.fail(error)
        return
    frames.append(encoder.end())
    reading = read_stream(api, b"".join(frames)) if request.stream else read_reply(api, encode(encoder.whole()))
    assert not reading.faults, reading.faults
