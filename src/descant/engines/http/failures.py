"""An engine's failures as Descant's errors."""

import logging
import re
from typing import Any

from descant.core.conversation import Sampling
from descant.errors import ContextOverflowError, DescantError, EngineError, RequestError

logger = logging.getLogger("descant")

_OVERFLOW = re.compile(r"(?:context|allowed|model) (?:length|size)(?:(?: is| of)? \(?(\d{1,9}))?", re.IGNORECASE)
_FULL = re.compile(r"context size|kv cache", re.IGNORECASE)
_REFUSING = (400, 413, 422)
_PASSING = (502, 503, 504)
_TRY_LATER = (429, 503)  # which clients are told as they are, so that they wait
_STATUS_CAUSES = {401: "it refused the key", 403: "it refused the key", 404: "it has no such model or route"}


class UnavailableError(EngineError):
    """The fault lies with this server and not with the request, so another server may do better."""


class BusyError(UnavailableError):
    """It has no room for this request, but is not down."""


class ChangedError(UnavailableError):
    def __init__(self) -> None:
        super().__init__("it reports another model or other settings, and must be checked again")


class StalledError(UnavailableError):
    def __init__(self, seconds: float) -> None:
        super().__init__(f"the engine made no progress for {seconds:g} seconds")


class Refusal(Exception):
    """An error as an engine reports it, in a response body or inside a stream.

    `message` may quote the prompt or the key, so it goes nowhere until `quotes.without_quotes` has cleaned it.
    """

    def __init__(self, report: object, status: int | None = None, retry_after: str | None = None) -> None:
        self._retry_after = retry_after
        fields = _fields_of(report)
        code = status or fields.get("code") or fields.get("status_code")
        self.status = code if isinstance(code, int) else None
        self.message = str(fields.get("message") or fields.get("detail") or "")
        self._param = fields.get("param")

    @property
    def is_temporary(self) -> bool:
        """Whether the server is away or full, so that the refusal says nothing about the request."""
        return issubclass(self._kind(), UnavailableError)

    def explain(self, prompt_tokens: int, context_length: int | None, words: str = "") -> DescantError:
        """Log the failure, and return the error for the client. `words` is the cleaned message."""
        overflow = _OVERFLOW.search(self.message)
        if overflow and self.status in (None, *_REFUSING):
            maximum = int(overflow[1] or context_length or prompt_tokens)
            return ContextOverflowError(prompt_tokens, maximum)

        cause = words or "it gave no reason"
        logger.warning("the engine failed a request (status %s): %s", self.status or "unknown", cause)
        if self.status in _REFUSING:
            return RequestError(f"the engine refused the request: {cause}", param=self._field_at_fault())

        message = "the engine failed the request"
        if self.status:
            message += f" with status {self.status}"
            cause = _STATUS_CAUSES.get(self.status, cause)
        error = self._kind()(f"{message}: {cause}")
        if self.status in _TRY_LATER:
            error.status = self.status
            error.retry_after = self._retry_after
        return error

    def _field_at_fault(self) -> str | None:
        """Find the sampling field that the engine names, in its `param` or else alone in its message."""
        fields = Sampling.__struct_fields__
        if self._param in fields:
            return str(self._param)
        named = [field for field in fields if re.search(rf"\b{field}\b", self.message)]
        return named[0] if len(named) == 1 else None

    def _kind(self) -> type[EngineError]:
        if self.status == 429 or _FULL.search(self.message):
            return BusyError
        if self.status in _PASSING:
            return UnavailableError
        return EngineError


def is_passing(status: int) -> bool:
    return status == 429 or status >= 500


def _fields_of(report: object) -> dict[str, Any]:
    if isinstance(report, dict):
        report = report.get("error", report)
    if isinstance(report, dict):
        return report
    return {"message": report}
