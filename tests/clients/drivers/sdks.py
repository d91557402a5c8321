"""The loop that a user of the official SDKs writes."""

import json

import anthropic
import openai

from tests.clients.stage import QUESTION

MODEL = "local"
_SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string"}, "postcode": {"type": "string"}, "days": {"type": "integer"}},
    "required": ["city", "postcode", "days"],
}
_TURNS = range(4)


def openai_chat(url, tool, *, stream):
    messages = [{"role": "user", "content": QUESTION}]
    function = {"name": tool.__name__, "description": tool.__doc__, "parameters": _SCHEMA}
    request = {"model": MODEL, "messages": messages, "tools": [{"type": "function", "function": function}]}
    with openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0) as client:
        for _ in _TURNS:
            if stream:
                with client.chat.completions.stream(**request) as events:
                    message = events.get_final_completion().choices[0].message
            else:
                message = client.chat.completions.create(**request).choices[0].message
            if not message.tool_calls:
                return message.content
            messages.append(message)
            for call in message.tool_calls:
                result = tool(**json.loads(call.function.arguments))
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    raise AssertionError("the loop did not end")


def openai_responses(url, tool, *, stream, store):
    """With `store`, each turn names the last; without, it sends everything again."""
    function = {"type": "function", "name": tool.__name__, "description": tool.__doc__, "parameters": _SCHEMA}
    request = {"model": MODEL, "input": [{"role": "user", "content": QUESTION}], "tools": [function], "store": store}
    with openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0) as client:
        for _ in _TURNS:
            if stream:
                with client.responses.stream(**request) as events:
                    response = events.get_final_response()
            else:
                response = client.responses.create(**request)
            results = [
                {"type": "function_call_output", "call_id": item.call_id, "output": tool(**json.loads(item.arguments))}
                for item in response.output
                if item.type == "function_call"
            ]
            if not results:
                return response.output_text
            if store:
                request |= {"previous_response_id": response.id, "input": results}
            else:
                request["input"] += [*response.output, *results]
    raise AssertionError("the loop did not end")


def anthropic_messages(url, tool, *, stream):
    messages = [{"role": "user", "content": QUESTION}]
    tools = [{"name": tool.__name__, "description": tool.__doc__, "input_schema": _SCHEMA}]
    request = {"model": MODEL, "max_tokens": 4096, "messages": messages, "tools": tools}
    with anthropic.Anthropic(base_url=url, api_key="none", max_retries=0) as client:
        for _ in _TURNS:
            if stream:
                with client.messages.stream(**request) as events:
                    message = events.get_final_message()
            else:
                message = client.messages.create(**request)
            if message.stop_reason != "tool_use":
                return "".join(block.text for block in message.content if block.type == "text")
            results = [
                {"type": "tool_result", "tool_use_id": block.id, "content": tool(**block.input)}
                for block in message.content
                if block.type == "tool_use"
            ]
            messages += [{"role": "assistant", "content": message.content}, {"role": "user", "content": results}]
    raise AssertionError("the loop did not end")
