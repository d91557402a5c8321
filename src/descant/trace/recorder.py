"""Writes a trace of each request that is over. It works in a thread, and nothing here can fail a request."""

import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from importlib.metadata import version

import msgspec
from msgspec.structs import replace

from descant.api import Encoder, Options
from descant.core.content import PromptImage
from descant.core.heavy_json import encode_gradually
from descant.core.json_pieces import GAP, with_gaps_filled
from descant.errors import DescantError
from descant.formats import format_to_toml
from descant.runner import Generation, Job, Runner, Turn
from descant.trace import convert, layout
from descant.trace.blobs import digest_of, digests_in
from descant.trace.faults import find_faults
from descant.trace.folder import TraceFolder, file_name
from descant.trace.minted import minted_in
from descant.trace.redact import redacted

logger = logging.getLogger("descant")

_MOST_WAITING = 1024  # a stalled disk must not fill the memory


@dataclass(frozen=True)
class Served:
    """A request that is over. `started` and `ended` are on the monotonic clock."""

    id: str
    request: layout.Request
    started: float
    ended: float
    status: int | None
    job: Job | None
    error: DescantError | None
    encoder: Encoder | None = None  # which wrote its reply
    model: str | None = None  # if it is not the recorder's own
    now: datetime = field(default_factory=lambda: datetime.now(UTC))


class Recorder:
    """Jobs must come from a Runner that keeps steps. With `only_faults`, a request that went well leaves no trace."""

    def __init__(self, folder: TraceFolder, runner: Runner, options: Options, *, only_faults: bool = False) -> None:
        model = runner.model
        self._folder = folder
        self._only_faults = only_faults
        self._tokens = model.tokens
        self._policy = runner.policy
        self._format = format_to_toml(model.format)
        self._server = layout.Server(
            version("descant"), model.name, runner.info.name, options.reasoning_field, options.reasoning_events
        )
        self._writer = ThreadPoolExecutor(1, "descant-record")
        self._places = threading.Semaphore(_MOST_WAITING)

    def record(self, served: Served) -> None:
        if self._places.acquire(blocking=False):
            self._writer.submit(self._write, served)
        else:
            logger.warning("%s: no trace was written: %d others are waiting for the disk", served.id, _MOST_WAITING)

    def close(self) -> None:
        """Waits for the traces that are not yet written."""
        self._writer.shutdown()

    def _write(self, served: Served) -> None:
        try:
            trace = self._trace(served)
            conversation = served.job.replies[0].generations[0].turn.conversation if served.job else None
            trace.faults = find_faults(trace, conversation)
            if trace.faults or not self._only_faults:
                self._folder.add(file_name(served.now, served.id), _encode(trace))
        except OSError as error:
            logger.warning("%s: no trace was written: %s", served.id, error)
        except Exception:
            logger.exception("%s: no trace was written", served.id)
        finally:
            self._places.release()

    def _trace(self, served: Served) -> layout.Trace:
        seconds = served.ended - served.started
        return layout.Trace(
            descant_trace=layout.VERSION,
            id=served.id,
            time=(served.now - timedelta(seconds=seconds)).isoformat(timespec="milliseconds"),
            seconds=round(seconds, 4),
            server=self._server if served.model is None else replace(self._server, model=served.model, engine=""),
            request=_without_secrets(served.request),
            status=served.status,
            error=convert.save_error(served.error) if served.error else None,
            generation=self._generation(served.job, served) if served.job else None,
            minted=minted_in(served.encoder.whole()) if served.encoder else None,
        )

    def _generation(self, job: Job, served: Served) -> layout.Generation:
        choices = [_choice(reply.generations, served.started) for reply in job.replies]
        used = set(job.prompt.token_ids).union(*layout.batch_ids(choices))
        conversation = job.replies[0].generations[0].turn.conversation
        rules = layout.Rules(
            max_tokens=conversation.sampling.max_tokens or 0,
            thinking_budget=conversation.thinking_budget,
            whole_calls=conversation.whole_calls,
            strict_tools=[tool.name for tool in conversation.tools if tool.strict],
            max_held_tokens=self._policy.max_held_tokens,
            call_checks=conversation.call_checks,
            loop_limit=self._policy.loop_limit,
        )
        start = job.prompt.start
        assert start != "calls"  # only a second try starts there
        vocabulary = convert.save_vocabulary(self._tokens, used)
        images = _images(job.prompt.images, served.request)
        return layout.Generation(self._format, vocabulary, list(job.prompt.token_ids), start, rules, choices, images)


def _encode(trace: layout.Trace) -> bytes:
    """What a client sent can be large enough to hold up the server. So it is encoded apart, and fills gaps."""
    gap = msgspec.Raw(GAP)
    sent: list[object] = [trace.request.body]
    request = replace(trace.request, body=gap)
    if resolved := request.resolved:
        sent += [resolved.history, resolved.input]
        request.resolved = replace(resolved, history=gap, input=gap)
    outline = msgspec.json.encode(replace(trace, request=request))
    pieces = with_gaps_filled(outline, [[encode_gradually(value)] for value in sent])
    return b"".join([*pieces, b"\n"])


def _images(images: tuple[PromptImage, ...], request: layout.Request) -> list[layout.PromptImage]:
    """An image is kept a second time only if the model saw other bytes than the request holds."""
    in_request = digests_in(request) if images else set()
    saved = []
    for image in images:
        digest = digest_of(image.base64)
        saved.append(layout.PromptImage(image.start, image.stop, digest, "" if digest in in_request else image.base64))
    return saved


def _choice(generations: list[Generation], started: float) -> layout.Choice:
    """Every generation but the first is a second try."""
    second_tries = []
    for generation in generations[1:]:
        turn = generation.turn
        bad_call = turn.earlier[-1].bad_call
        assert bad_call
        max_tokens = turn.conversation.sampling.max_tokens or 0
        second_tries.append(
            layout.SecondTry(*_turn(turn, started), bad_call.cause, generation.prompt.start, max_tokens)
        )
    return layout.Choice(*_turn(generations[0].turn, started), second_tries)


def _turn(turn: Turn, started: float) -> tuple[list[layout.Batch], list[layout.Block], layout.Reply | None]:
    batches = [convert.save_step(step, started) for step in turn.steps or ()]
    return batches, convert.save_events(turn.parsed), convert.save_reply(turn.outcome)


def _without_secrets(request: layout.Request) -> layout.Request:
    if resolved := request.resolved:
        resolved = replace(
            resolved,
            history=redacted(resolved.history),
            input=redacted(resolved.input),
            fields=redacted(resolved.fields),
        )
    return replace(request, body=redacted(request.body), resolved=resolved)
