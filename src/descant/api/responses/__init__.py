"""OpenAI's Responses."""

from descant.api.responses.compact import as_response_request, compacted_response
from descant.api.responses.encoder import ResponsesEncoder, error_frame, failure_frames
from descant.api.responses.request import read, read_resolved
from descant.api.responses.state import Links, identified, listed, referenced_id

__all__ = [
    "Links",
    "ResponsesEncoder",
    "as_response_request",
    "compacted_response",
    "error_frame",
    "failure_frames",
    "identified",
    "listed",
    "read",
    "read_resolved",
    "referenced_id",
]
