"""`vllm serve` with a script in place of the engine's core. All of the front end is vLLM's own, `AsyncLLM` included.

Each request replays the script that is then in the folder that SCRIPT_FOLDER names, and is noted there.
"""

import asyncio
import json
import os
from collections import deque
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from vllm.entrypoints.cli.main import main
from vllm.v1.engine import EngineCoreOutput, EngineCoreOutputs, FinishReason
from vllm.v1.engine.core_client import EngineCoreClient
from vllm.v1.metrics.stats import PrefillStats
from vllm.v1.outputs import LogprobsLists

FOLDER = Path(os.environ["SCRIPT_FOLDER"])
CACHED_TOKENS = 3
TURNS_BETWEEN_STEPS = 4  # of the event loop. With fewer, vLLM would join a step's tokens to those of the next.


class ScriptedCore:
    def __init__(self, **_):
        self.resources = SimpleNamespace(engine_dead=False, stop_requested=False)
        self.engine_ranks_managed = [0]
        self._gathering = {}
        self._running = {}
        self._has_work = asyncio.Event()

    async def add_request_async(self, request):
        script = json.loads((FOLDER / "script.json").read_text())
        _note(_described(request))
        self._gathering[request.request_id] = deque(_outputs(request, script))
        if len(self._gathering) == script["together"]:
            self._running |= self._gathering
            self._gathering = {}
            self._has_work.set()

    async def abort_requests_async(self, request_ids):
        for request_id in request_ids:
            self._running.pop(request_id, None)
            _note({"aborted": request_id})

    async def get_output_async(self):
        for _ in range(TURNS_BETWEEN_STEPS):
            await asyncio.sleep(0)
        while not any(self._running.values()):
            self._has_work.clear()
            await self._has_work.wait()
        outputs = [steps.popleft() for steps in self._running.values() if steps]
        for output in outputs:
            if output.finished:
                del self._running[output.request_id]
        return EngineCoreOutputs(outputs=outputs)

    async def get_supported_tasks_async(self):
        return ("generate",)

    async def add_lora_async(self, request):
        return True

    async def reset_mm_cache_async(self):
        pass

    def shutdown(self, timeout=None):
        pass


def _outputs(request, script):
    """A script has `ids`, the `size` of its batches, and its `ending`. Without one, the request never ends."""
    parameters = request.sampling_params
    ids = script["ids"][: parameters.max_tokens]
    size = script["size"]
    outputs = [EngineCoreOutput(request.request_id, ids[at : at + size]) for at in range(0, len(ids), size)]
    if parameters.logprobs is not None:
        for output in outputs:
            output.new_logprobs = _logprobs(output.new_token_ids, parameters.logprobs)
    if outputs:
        outputs[0].prefill_stats = PrefillStats(len(request.prompt_token_ids), num_cached_tokens=CACHED_TOKENS)
    if ending := "length" if ids != script["ids"] else script["ending"]:
        outputs[-1].finish_reason = FinishReason[ending.upper()]
    return outputs


def _logprobs(ids, alternatives):
    """The sampled token has -9. The likeliest are the tokens 0, 1 and so on, with -1, -2 and so on."""
    tokens = [[token, *range(alternatives)] for token in ids]
    values = [[-9.0, *range(-1, -1 - alternatives, -1)] for _ in ids]
    return LogprobsLists(np.array(tokens), np.array(values), np.full(len(ids), 99))


def _described(request):
    parameters = request.sampling_params
    sampling = ("max_tokens", "temperature", "top_p", "top_k", "min_p", "seed", "logit_bias", "stop_token_ids")
    penalties = ("presence_penalty", "frequency_penalty", "repetition_penalty")
    return {
        "id": request.request_id,
        "prompt_ids": request.prompt_token_ids,
        "adapter": request.lora_request and request.lora_request.lora_name,
        "cache_salt": request.cache_salt,
        "priority": request.priority,
        "images": len(request.mm_features or ()),
        "grammar": parameters.structured_outputs and parameters.structured_outputs.structural_tag,
        "reasoning_ended": request.reasoning_ended,
        **{name: getattr(parameters, name) for name in (*sampling, *penalties)},
    }


def _note(entry):
    with (FOLDER / "requests.jsonl").open("a") as file:
        print(json.dumps(entry), file=file)


if __name__ == "__main__":
    EngineCoreClient.make_async_mp_client = ScriptedCore
    main()
