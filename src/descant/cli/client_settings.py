"""The settings with which each coding agent uses a Descant server."""

import json
import shlex
from typing import NamedTuple

import tomli_w

from descant.core.conversation import JsonObject

KEY_VARIABLE = "DESCANT_API_KEY"
_LONGEST_REPLY = 32000


class Served(NamedTuple):
    url: str  # without /v1
    model: str
    context_length: int
    modalities: tuple[str, ...]
    needs_key: bool

    @property
    def reply_length(self) -> int:
        """Agents keep this much of the context free, so it must leave most of a small one to the conversation."""
        return min(_LONGEST_REPLY, self.context_length // 4)


def claude_code(served: Served) -> str:
    names = ["ANTHROPIC_MODEL", *(f"ANTHROPIC_DEFAULT_{tier}_MODEL" for tier in ("OPUS", "SONNET", "HAIKU"))]
    variables = {
        "ANTHROPIC_BASE_URL": served.url,
        **dict.fromkeys(names, served.model),
        "CLAUDE_CODE_MAX_CONTEXT_TOKENS": str(served.context_length),
        "CLAUDE_CODE_MAX_OUTPUT_TOKENS": str(served.reply_length),
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "ENABLE_TOOL_SEARCH": "true",
    }
    key = f'"${KEY_VARIABLE}"' if served.needs_key else "none"
    exports = [f"export {name}={shlex.quote(value)}" for name, value in variables.items()]
    return "\n".join([*exports, f"export ANTHROPIC_AUTH_TOKEN={key}"])


def codex(served: Served) -> str:
    provider = {"name": "Descant", "base_url": f"{served.url}/v1", "wire_api": "responses"}
    if served.needs_key:
        provider["env_key"] = KEY_VARIABLE
    config = {
        "model": served.model,
        "model_provider": "descant",
        "model_catalog_json": "models.json",
        "show_raw_agent_reasoning": True,
        "web_search": "disabled",
        "model_providers": {"descant": provider},
    }
    catalog = _as_json({"models": [_codex_model(served)]})
    return f"# ~/.codex/config.toml\n{tomli_w.dumps(config)}\n# ~/.codex/models.json\n{catalog}"


def opencode(served: Served) -> str:
    model = {
        "reasoning": True,
        "tool_call": True,
        "modalities": {"input": served.modalities, "output": ["text"]},
        "limit": {"context": served.context_length, "output": served.reply_length},
    }
    key = f"{{env:{KEY_VARIABLE}}}" if served.needs_key else "none"
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{served.url}/v1", "apiKey": key},
        "models": {served.model: model},
    }
    return _as_json({"model": f"descant/{served.model}", "provider": {"descant": provider}})


def _codex_model(served: Served) -> JsonObject:
    """Codex offers `apply_patch` and tool search only to a model whose entry in its catalog says so."""
    efforts = {"low": "Brief reasoning", "medium": "The default", "high": "Long reasoning"}
    return {
        "slug": served.model,
        "display_name": served.model,
        "visibility": "list",
        "supported_in_api": True,
        "priority": 1,
        "context_window": served.context_length,
        "input_modalities": served.modalities,
        "base_instructions": "You are a coding assistant.",
        "supported_reasoning_levels": [{"effort": effort, "description": text} for effort, text in efforts.items()],
        "default_reasoning_level": "medium",
        "apply_patch_tool_type": "freeform",
        "shell_type": "unified_exec",
        "supports_search_tool": True,
        "experimental_supported_tools": [],
        "support_verbosity": False,
        "truncation_policy": {"mode": "tokens", "limit": min(10000, served.reply_length)},
    }


def _as_json(value: JsonObject) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)
