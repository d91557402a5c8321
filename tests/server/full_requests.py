"""For each API, a valid request that uses nearly every field."""

SCHEMA = {
    "type": "object",
    "properties": {
        "city": {"type": "string", "description": "Where.", "minLength": 1, "pattern": "^[A-Z]", "default": "Oslo"},
        "days": {"type": ["integer", "null"], "minimum": 1, "maximum": 9},
        "unit": {"anyOf": [{"enum": ["C", "F"]}, {"const": 0}]},
        "stops": {"type": "array", "items": {"$ref": "#/$defs/stop"}, "maxItems": 3},
    },
    "required": ["city"],
    "additionalProperties": False,
    "$defs": {"stop": {"allOf": [{"type": "object", "properties": {"next": {"$ref": "#/$defs/stop"}}}]}},
}
_ARGUMENTS = '{"city": "Oslo"}'
_TOOL = {"name": "weather", "description": "Look it up.", "strict": False}
_COMMON = {
    "model": "m",
    "stream": False,
    "temperature": 0.5,
    "top_p": 0.9,
    "top_k": 20,
    "min_p": 0.1,
    "seed": 7,
    "presence_penalty": 0.1,
    "frequency_penalty": 0.1,
    "repetition_penalty": 1.1,
    "logit_bias": {"40": -1},
    "include_reasoning": True,
    "thinking_budget": 500,
    "chat_template_kwargs": {"enable_thinking": True},
    "metadata": {"user_id": "u"},
}

CHAT = _COMMON | {
    "messages": [
        {"role": "system", "content": "Be brief.", "name": "rules"},
        {"role": "user", "content": [{"type": "text", "text": "Weather?"}]},
        {
            "role": "assistant",
            "content": "Looking.",
            "reasoning": "Ask.",
            "tool_calls": [{"id": "c1", "type": "function", "function": {"name": "weather", "arguments": _ARGUMENTS}}],
        },
        {"role": "tool", "tool_call_id": "c1", "content": "Rain."},
    ],
    "tools": [{"type": "function", "function": _TOOL | {"parameters": SCHEMA}}],
    "tool_choice": "auto",
    "parallel_tool_calls": True,
    "response_format": {"type": "text", "json_schema": {"name": "answer", "schema": SCHEMA}},
    "max_completion_tokens": 400,
    "n": 1,
    "stop": ["END"],
    "logprobs": True,
    "top_logprobs": 0,
    "stream_options": {"include_usage": True},
    "reasoning_effort": "low",
    "continue_final_message": False,
}

_GRAMMAR = {"type": "grammar", "syntax": "lark", "definition": 'start: "go " WORD+\nWORD: /[a-z]+/'}
RESPONSES = _COMMON | {
    "instructions": "Be brief.",
    "input": [
        {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Weather?"}]},
        {"type": "reasoning", "id": "r1", "summary": [{"text": "Ask."}], "content": [], "encrypted_content": "dsc1.AA"},
        {"type": "function_call", "id": "f1", "call_id": "c1", "name": "weather", "arguments": _ARGUMENTS},
        {"type": "custom_tool_call", "call_id": "c2", "name": "run", "namespace": "shell", "input": "go on"},
        {"type": "function_call_output", "call_id": "c1", "output": [{"type": "input_image", "image_url": "data:,"}]},
        {"type": "custom_tool_call_output", "call_id": "c2", "output": "Done."},
    ],
    "tools": [
        {"type": "function", "parameters": SCHEMA} | _TOOL,
        {
            "type": "namespace",
            "name": "shell",
            "description": "Commands.",
            "tools": [{"type": "custom", "name": "run", "description": "Run it.", "format": _GRAMMAR}],
        },
        {"type": "web_search"},
    ],
    "tool_choice": "auto",
    "parallel_tool_calls": True,
    "text": {"format": {"type": "text", "name": "answer", "schema": SCHEMA}, "verbosity": "low"},
    "reasoning": {"effort": "low", "summary": "auto"},
    "max_output_tokens": 400,
    "include": ["reasoning.encrypted_content"],
    "top_logprobs": 1,
    "truncation": "disabled",
    "prompt_cache_key": "k",
    "store": False,
    "background": False,
}

MESSAGES = _COMMON | {
    "system": [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}],
    "messages": [
        {"role": "user", "content": "Weather?"},
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "Ask.", "signature": "dsc1.AA"},
                {"type": "text", "text": "Looking."},
                {"type": "tool_use", "id": "c1", "name": "weather", "input": {"city": "Oslo"}},
            ],
        },
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "No.", "is_error": True}]},
    ],
    "tools": [{"type": "custom", "input_schema": SCHEMA} | _TOOL],
    "tool_choice": {"type": "auto", "disable_parallel_tool_use": False},
    "max_tokens": 400,
    "stop_sequences": ["END"],
    "thinking": {"type": "enabled", "budget_tokens": 300, "display": "summarized"},
    "output_config": {"effort": "low"},
}

FULL_REQUESTS = {"chat": CHAT, "responses": RESPONSES, "messages": MESSAGES}


def places(value, path=()):
    """The path of every member, at every depth."""
    for key, member in value.items() if isinstance(value, dict) else enumerate(value):
        yield (*path, key)
        if isinstance(member, dict | list):
            yield from places(member, (*path, key))


def with_value(value, path, new):
    """A copy in which `path` leads to `new`."""
    if not path:
        return new
    copy = value.copy()
    copy[path[0]] = with_value(value[path[0]], path[1:], new) if path[1:] else new
    return copy
