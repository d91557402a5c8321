"""Conversations in Chat Completions shape, for tests of prompts."""

import json

from descant.core.chat_shapes import read_messages
from descant.core.conversation import Conversation
from descant.core.tool_shapes import read_tools


def tool(name, description="", **properties):
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


def say(role, content, **fields):
    return {"role": role, "content": content, **fields}


def call(call_id, name, arguments):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": text}}


def calling(*calls, content="", **fields):
    return say("assistant", content, tool_calls=list(calls), **fields)


def result(call_id, content):
    return say("tool", content, tool_call_id=call_id)


def conversation(messages, tools=(), **fields):
    return Conversation(read_messages(messages), read_tools(tools), **fields)


TOOLS = [
    tool("get_weather", "Tells the weather.", city={"type": "string", "description": "A town by name."}),
    tool("get_time", "Tells the hour.", zone={"type": "string", "description": "A zone by name."}),
]
