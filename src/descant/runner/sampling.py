"""A request's sampling options, completed from the model's defaults and checked against the engine."""

import logging

from msgspec.structs import asdict

from descant.config import flag
from descant.config.policy import Policy, default_sampling
from descant.core.conversation import Sampling
from descant.engines import EngineInfo
from descant.errors import ContextOverflowError, RequestError, SetupError

logger = logging.getLogger("descant")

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


def checked_defaults(policy: Policy, models_own: Sampling, engine: EngineInfo) -> Sampling:
    """Give the values for requests that set none. One that the engine lacks must not vanish in silence."""
    defaults = default_sampling(policy, models_own)
    operators = default_sampling(policy, Sampling())
    for name, value in asdict(defaults).items():
        if not _would_be_lost(name, value, engine):
            continue
        if getattr(operators, name) is not None:
            raise SetupError(f"the {engine.name} engine does not support {flag(name)}; set it on the engine itself")
        logger.warning(
            "the model comes with %s = %s, which the %s engine does not support; set it on the engine itself",
            *(name, value, engine.name),
        )
    return defaults


def settle(asked: Sampling, defaults: Sampling, engine: EngineInfo, room: int) -> Sampling:
    """Fill in a request's values. Without a limit of its own, it may use all the `room` that the context has left."""
    values = {}
    for name, value in asdict(asked).items():
        if name in engine.sampling and value is None:
            values[name] = getattr(defaults, name)
        elif name in engine.sampling:
            values[name] = value
        elif _would_be_lost(name, value, engine):
            raise RequestError(f"the {engine.name} engine does not support this option", param=name)
    values["max_tokens"] = room if asked.max_tokens is None else min(asked.max_tokens, room)
    return Sampling(**values)


def _would_be_lost(name: str, value: object, engine: EngineInfo) -> bool:
    if name in engine.sampling or name == "max_tokens" or value is None:
        return False
    if name == "top_k":
        return value not in (0, -1)
    return value != _NO_EFFECT.get(name)


def room_after(prompt_tokens: int, context_length: int | None) -> int:
    if context_length is None:
        return _ROOM_IN_AN_UNKNOWN_CONTEXT
    if prompt_tokens >= context_length:  # an answer needs at least one token
        raise ContextOverflowError(prompt_tokens, context_length)
    return context_length - prompt_tokens
