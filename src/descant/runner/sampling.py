"""A request's sampling options, completed from the model's defaults and checked against the engine."""

from msgspec.structs import asdict

from descant.core.conversation import Sampling
from descant.engines import EngineInfo
from descant.errors import ContextOverflowError, RequestError

# Clients send these without meaning anything by them, so an engine that lacks the option loses nothing.
_NO_EFFECT = {
    "top_p": 1,
    "min_p": 0,
    "presence_penalty": 0,
    "frequency_penalty": 0,
    "repetition_penalty": 1,
    "logit_bias": {},
}
_ROOM_IN_AN_UNKNOWN_CONTEXT = 131072


def settle(asked: Sampling, defaults: Sampling, engine: EngineInfo, room: int) -> Sampling:
    """Fill in a request's values. Without a limit of its own, it may use all the `room` that the context has left."""
    values = {}
    for name, value in asdict(asked).items():
        if name in engine.sampling and value is None:
            values[name] = getattr(defaults, name)
        elif name in engine.sampling:
            values[name] = value
        elif name != "max_tokens" and value not in (None, _NO_EFFECT.get(name)):
            raise RequestError(f"the {engine.name} engine does not support this option", param=name)
    values["max_tokens"] = room if asked.max_tokens is None else min(asked.max_tokens, room)
    return Sampling(**values)


def room_after(prompt_tokens: int, context_length: int | None) -> int:
    if context_length is None:
        return _ROOM_IN_AN_UNKNOWN_CONTEXT
    if prompt_tokens >= context_length:  # an answer needs at least one token
        raise ContextOverflowError(prompt_tokens, context_length)
    return context_length - prompt_tokens
