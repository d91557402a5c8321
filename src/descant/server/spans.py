"""An OpenTelemetry span for each request to a model, by the GenAI conventions. It holds no prompt and no output."""

import time

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from opentelemetry.util.types import AttributeValue

from descant.core.events import Usage
from descant.runner import Job
from descant.server.ticket import Ticket

_OPERATIONS = {"/v1/completions": "text_completion", "/v1/embeddings": "embeddings"}
_SAMPLING = ("max_tokens", "temperature", "top_p", "top_k", "seed", "frequency_penalty", "presence_penalty")


class Spans:
    """The standard `OTEL_` variables say where spans go."""

    def __init__(self) -> None:
        resource = Resource.create({"service.name": "descant"}).merge(OTELResourceDetector().detect())
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("descant")
        self._propagator = TraceContextTextMapPropagator()
        self._open: dict[Ticket, trace.Span] = {}

    def begin(self, ticket: Ticket, model: str) -> None:
        """Start a request's span, from when it arrived. The engine's own span then comes under this one."""
        operation = _OPERATIONS.get(ticket.route, "chat")
        attributes = {
            "gen_ai.operation.name": operation,
            "gen_ai.provider.name": "descant",
            "gen_ai.request.model": model,
            "http.route": ticket.route,
            "descant.request.id": ticket.id,
        }
        arrived = time.time_ns() - int((time.monotonic() - ticket.started) * 1e9)
        parent = self._propagator.extract({"traceparent": ticket.traceparent})
        span = self._tracer.start_span(
            f"{operation} {model}", parent, trace.SpanKind.SERVER, attributes, start_time=arrived
        )
        headers: dict[str, str] = {}
        self._propagator.inject(headers, trace.set_span_in_context(span))
        ticket.traceparent = headers.get("traceparent", ticket.traceparent)
        self._open[ticket] = span

    def end(self, ticket: Ticket) -> None:
        span = self._open.pop(ticket, None)
        if span is None:
            return
        if ticket.jobs:
            span.set_attributes(_describe(ticket.jobs[-1], ticket.usage))
        if ticket.error:  # its message may quote the request
            span.set_attribute("error.type", ticket.error.code)
            span.set_status(trace.StatusCode.ERROR)
        span.end()

    def close(self) -> None:
        self._provider.shutdown()


def _describe(job: Job, usage: Usage) -> dict[str, AttributeValue]:
    sampling = job.replies[0].generations[0].turn.conversation.sampling
    asked = {f"gen_ai.request.{name}": getattr(sampling, name) for name in _SAMPLING}
    return {name: value for name, value in asked.items() if value is not None} | {
        "gen_ai.usage.input_tokens": usage.prompt_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.response.finish_reasons": [reply.finish.reason for reply in job.replies if reply.finish],
    }
