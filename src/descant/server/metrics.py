"""Prometheus metrics."""

import collections
import os

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

from descant.errors import EngineError
from descant.runner import Job
from descant.server.served_model import ServedModel
from descant.server.ticket import Ticket

CONTENT_TYPE = CONTENT_TYPE_LATEST
SHARED_FOLDER_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"  # set for workers, so that each reports for all

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600)


class Metrics:
    def __init__(self) -> None:
        registry = CollectorRegistry()
        self._registry = registry

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"descant_{name}", meaning, [*labels, "model"], registry=registry)

        def histogram(name: str, meaning: str) -> Histogram:
            return Histogram(
                f"descant_{name}_seconds", meaning, ["route", "model"], registry=registry, buckets=_SECONDS
            )

        self.running = Gauge(
            "descant_requests_running", "Requests at work", registry=registry, multiprocess_mode="livesum"
        )
        self._requests = counter("requests", "Requests that have ended", "route", "status", "error")
        self._duration = histogram("request_duration", "From a request to the end of its reply")
        self._first_token = histogram("time_to_first_token", "From a request to its first token")
        self._tokens = {
            "prompt_tokens": counter("prompt_tokens", "Prompt tokens, cached ones included"),
            "cached_tokens": counter("cached_tokens", "Prompt tokens that the engine had cached"),
            "output_tokens": counter("output_tokens", "Output tokens, reasoning included"),
            "reasoning_tokens": counter("reasoning_tokens", "Output tokens spent on reasoning"),
        }
        self._calls = counter("calls", "Tool calls that the model wrote", "status")
        self._repairs = counter("call_repairs", "Repairs made to tool calls", "kind")
        self._second_tries = counter("second_tries", "Bad calls that the model was asked to write again", "cause")
        self._loops = counter("loops_ended", "Loops in reasoning or in calls that were ended")
        self._history = counter("history_lookups", "Token-exact history: hits, and misses by reason", "result")
        self._engine_errors = counter("engine_errors", "Requests that the engine failed")

    def observe(self, ticket: Ticket, ended: float) -> None:
        """Count a request that is over. Its model is labelled by the operator's name for it, never by the client's."""
        served = ticket.model
        model = served.name if served else ""
        error = ticket.error
        error_code = error.code if error else ""
        self._requests.labels(ticket.route, ticket.status, error_code, model).inc()
        if served is None:
            return
        self._engine_errors.labels(model).inc(isinstance(error, EngineError))
        if ticket.first_token_at:
            self._first_token.labels(ticket.route, model).observe(ticket.first_token_at - ticket.started)
        if ticket.jobs:
            self._duration.labels(ticket.route, model).observe(ended - ticket.started)
        for job in ticket.jobs:
            self._observe_job(job, model)
        if served.has_started:
            self._observe_history(served)

    def report(self) -> bytes:
        if SHARED_FOLDER_VARIABLE not in os.environ:
            return generate_latest(self._registry)
        registry = CollectorRegistry()
        MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
        return generate_latest(registry)

    def _observe_job(self, job: Job, model: str) -> None:
        usage = job.usage
        for name, counter in self._tokens.items():
            counter.labels(model).inc(getattr(usage, name))
        for cause in job.second_tries():
            self._second_tries.labels(cause, model).inc()
        self._loops.labels(model).inc(job.loops)
        for end, count in collections.Counter(job.call_ends()).items():
            self._calls.labels(end.status, model).inc(count)
            for repair in end.repairs:
                self._repairs.labels(repair, model).inc(count)

    def _observe_history(self, served: ServedModel) -> None:
        """Bring the counters up to the history's own running totals."""
        for result, count in served.runner.history.counts.items():
            reported = served.history_reported.get(result)
            if count != reported:
                self._history.labels(result, served.name).inc(count - (reported or 0))
                served.history_reported[result] = count
