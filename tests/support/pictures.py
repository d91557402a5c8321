"""Images, and requests that hold them in each API's shape."""

import base64
import io

import PIL.Image

from tests.support.server import request_for

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
CAMERA = {"name": "take_photo", "description": "Take a photo.", "parameters": {"type": "object", "properties": {}}}


def picture(colour, format="PNG", size=(64, 64), mode="RGB"):
    data = io.BytesIO()
    PIL.Image.new(mode, size, colour).save(data, format)
    return data.getvalue()


def url_of(data, media_type="image/png"):
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


def part_for(api, part):
    """A part is text, the bytes of an image, or a dict with an image's `url`."""
    if isinstance(part, str):
        return {"type": "input_text" if api == "responses" else "text", "text": part}
    url = url_of(part) if isinstance(part, bytes) else part["url"]
    if api == "chat":
        return {"type": "image_url", "image_url": {"url": url}}
    if api == "responses":
        return {"type": "input_image", "image_url": url}
    if url.startswith("data:image/png;base64,"):
        return {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": url.split(",")[1]}}
    return {"type": "image", "source": {"type": "url", "url": url}}


def with_history(api, history, tools=(), **fields):
    return request_for(api, tools=tools, **fields) | {"input" if api == "responses" else "messages": history}


def from_user(api, *parts, **fields):
    return with_history(api, [{"role": "user", "content": [part_for(api, part) for part in parts]}], **fields)


def from_tool(api, *parts, question=None, **fields):
    """A call to the camera and its result, and then the user's `question` if there is one."""
    content = [part_for(api, part) for part in parts]
    call = {"name": CAMERA["name"], "arguments": "{}"}
    loops = {
        "chat": [
            {"role": "assistant", "tool_calls": [{"id": "c", "type": "function", "function": call}]},
            {"role": "tool", "tool_call_id": "c", "content": content},
        ],
        "responses": [
            {"type": "function_call", "call_id": "c"} | call,
            {"type": "function_call_output", "call_id": "c", "output": content},
        ],
        "messages": [
            {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": CAMERA["name"], "input": {}}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": content}]},
        ],
    }
    history = [{"role": "user", "content": "Take a photo."}, *loops[api]]
    if question:
        history.append({"role": "user", "content": question})
    return with_history(api, history, **fields)
