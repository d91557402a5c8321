"""SGLang, whose routes get a script for the model's output while the folder that SCRIPT_FOLDER names has one."""

import sglang_server  # noqa: F401  # isort: skip (it must come before SGLang)

import json
import os
import runpy
from pathlib import Path

from sglang.srt.managers.tokenizer_manager import TokenizerManager

SCRIPT = Path(os.environ["SCRIPT_FOLDER"], "script.json")

_from_the_model = TokenizerManager.generate_request


def generate_request(manager, job, *arguments, **options):
    if SCRIPT.exists():
        return _replayed(manager.tokenizer, job, json.loads(SCRIPT.read_text()))
    return _from_the_model(manager, job, *arguments, **options)


async def _replayed(tokenizer, job, script):
    """As from SGLang's detokenizer, each output has all the text so far, but never that of the stop token."""
    ids = script["ids"]
    stopped = script["ending"] == "stop"
    shown = ids[:-1] if stopped else ids
    finish = {"type": "stop", "matched": ids[-1]} if stopped else {"type": "length", "length": len(ids)}
    size = script["size"] if job.stream else len(ids)
    for end in range(size, len(ids) + size, size):
        text = tokenizer.decode(shown[:end], skip_special_tokens=job.sampling_params["skip_special_tokens"])
        is_last = end >= len(ids)
        counts = {"prompt_tokens": len(job.input_ids), "completion_tokens": len(ids[:end]), "cached_tokens": 0}
        about = {"id": "scripted", "weight_version": "1", "finish_reason": finish if is_last else None}
        yield {"text": text if is_last else text.rstrip("\ufffd"), "output_ids": ids[:end], "meta_info": about | counts}


if __name__ == "__main__":
    TokenizerManager.generate_request = generate_request
    runpy.run_module("sglang.launch_server", run_name="__main__")
