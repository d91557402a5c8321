"""Descant's model and settings, from vLLM's flags and from Descant's own variables."""

import logging
import tempfile
from argparse import Namespace
from pathlib import Path
from typing import Any

import msgspec
from vllm import envs

from descant.config import EngineChoice, EngineOptions, Limits, ModelOptions, Policy, ProcessOptions, Settings
from descant.core.conversation import Sampling
from descant.errors import SetupError
from descant.model import Model
from descant.plugins.loading import fetched, load_model
from descant.plugins.variables import from_variables, variables_set

logger = logging.getLogger("descant")

# To pass over one of these would leave the server more open than its operator thinks.
_ACCESS_FLAGS = {"api_keys": "--api-key", "cors_origins": "--allowed-origins", "allowed_hosts": "--middleware"}
_UNUSED_FLAGS = ("default_chat_template_kwargs", "reasoning_effort_map", "tool_server")


def settings_beside(args: Namespace) -> Settings:
    """vLLM decides who may use the server. Descant is told the keys, so that each sees only its own responses."""
    for field, variable in variables_set(Settings).items():
        if field in _ACCESS_FLAGS:
            raise SetupError(f"{variable}: inside vLLM, access is vLLM's to check; use its {_ACCESS_FLAGS[field]}")
    keys = args.api_key or [envs.VLLM_API_KEY]
    return from_variables(
        Settings,
        host=args.host or "",
        port=args.port,
        api_keys=tuple(filter(None, keys)),
        allow_no_key=True,
        allowed_hosts=("*",),
        policy=from_variables(Policy),
        limits=from_variables(Limits),
    )


def served_model(client: Any, state: Any) -> Model:
    """Load the model as vLLM has it: with its revision, tokenizer, chat template and defaults for sampling."""
    config = client.model_config
    source = fetched(config.tokenizer, config.tokenizer_revision)
    template = state.online_renderer.chat_template
    vocabulary = None
    if config.tokenizer != config.model:
        vocabulary = source
        source = fetched(config.model, config.revision, "config.json")
        template = template or getattr(client.renderer.tokenizer, "chat_template", None)
    with tempfile.TemporaryDirectory() as scratch:
        template_file = None
        if isinstance(template, str):
            template_file = Path(scratch, "chat_template.jinja")
            template_file.write_text(template, encoding="utf-8")
        options = ModelOptions(chat_template=template_file, tokenizer=vocabulary)
        model = load_model(source, client.renderer.tokenizer, options)
    model.name = state.openai_serving_models.model_name()
    model.sampling = msgspec.convert(config.get_diff_sampling_param(), Sampling)
    return model


def log_with_vllm() -> None:
    """Send Descant's log wherever vLLM's goes."""
    theirs = logging.getLogger("vllm")
    logger.setLevel(from_variables(ProcessOptions, workers=1).log_level.upper())
    logger.handlers = list(theirs.handlers)
    logger.propagate = theirs.propagate


def warn_of_unused(args: Namespace) -> None:
    variables = variables_set(EngineChoice) | variables_set(EngineOptions) | variables_set(ProcessOptions)
    variables.pop("log_level", None)
    for variable in variables.values():
        logger.warning("%s has no effect inside vLLM", variable)
    for name in _UNUSED_FLAGS:
        if getattr(args, name):
            logger.warning("vLLM's --%s has no effect on the routes that Descant serves", name.replace("_", "-"))
