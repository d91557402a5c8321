"""vLLM's front end without HTTP and without an engine, in the peers' environment.

Reads lines of [api, request]. Answers each with the CPU seconds from the request's bytes to its stream being ready,
and with the prompt's ids.
"""

import asyncio
import gc
import json
import logging
import sys
from contextlib import suppress
from time import process_time
from types import SimpleNamespace

from transformers import AutoTokenizer
from vllm.config import MultiModalConfig
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.entrypoints.openai.chat_completion.serving import OpenAIServingChat
from vllm.entrypoints.openai.models.serving import BaseModelPath, OpenAIServingModels
from vllm.entrypoints.openai.responses.protocol import ResponsesRequest
from vllm.entrypoints.openai.responses.serving import OpenAIServingResponses
from vllm.renderers.hf import HfRenderer
from vllm.renderers.online_renderer import OnlineRenderer
from vllm.tokenizers.hf import get_cached_tokenizer


class Stub:
    """Has what it is given, and None for all else. A mock would add its own cost to vLLM's."""

    def __init__(self, **attributes):
        vars(self).update(attributes)

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)


class Reached(BaseException):
    """Ends a stream where it turns to the engine. vLLM would answer an ordinary exception with an error event."""


def endpoints(folder, prompts):
    """By API, the request's class and its handler. Each prompt that reaches the engine is added to `prompts`."""
    tokenizer = get_cached_tokenizer(AutoTokenizer.from_pretrained(folder))
    architecture = SimpleNamespace(model_type="qwen3")
    config = Stub(
        model=folder,
        tokenizer=folder,
        runner_type="generate",
        max_model_len=262_144,
        hf_config=architecture,
        hf_text_config=architecture,
        multimodal_config=MultiModalConfig(),
        generation_config="auto",
        override_generation_config={},
        renderer_num_workers=1,
        get_diff_sampling_param=dict,
        get_vocab_size=tokenizer.__len__,
    )
    renderer = HfRenderer(Stub(model_config=config, parallel_config=Stub(_api_process_rank=0)), tokenizer)

    async def generate(prompt, *_, **__):
        prompts.append(prompt["prompt_token_ids"])
        raise Reached
        yield

    engine = Stub(model_config=config, renderer=renderer, generate=generate, check_admission=id, vllm_config=Stub())
    models = OpenAIServingModels(engine, [BaseModelPath("m", folder)])
    flags = {"enable_auto_tools": True, "tool_parser": "qwen3_xml", "reasoning_parser": "qwen3"}
    flags |= {"request_logger": None, "chat_template": None, "chat_template_content_format": "string"}
    online = OnlineRenderer(config, renderer, **flags)
    chat = OpenAIServingChat(engine, models, "assistant", online_renderer=online, **flags)
    responses = OpenAIServingResponses(engine, models, online, **flags)
    return {
        "chat": (ChatCompletionRequest, chat.create_chat_completion),
        "responses": (ResponsesRequest, responses.create_responses),
    }


async def main(folder):
    prompts = []
    handlers = endpoints(folder, prompts)
    gc.freeze()
    for line in sys.stdin:
        api, bodies = json.loads(line)
        shape, handle = handlers[api]
        start = process_time()
        streams = [await handle(shape(**json.loads(body))) for body in bodies]
        seconds = process_time() - start
        if refusal := next((stream for stream in streams if not hasattr(stream, "__aiter__")), None):
            raise AssertionError(refusal)
        for stream in streams:
            with suppress(Reached):
                async for _ in stream:
                    pass
        print(json.dumps([seconds, prompts]), flush=True)
        prompts.clear()


if __name__ == "__main__":
    logging.disable(logging.CRITICAL)
    asyncio.run(main(sys.argv[1]))
