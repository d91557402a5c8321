"""What each engine writes on the wire, habits included. fake_engines.py serves it."""

import codecs
import json
from functools import partial

_UNKNOWN_ID = 99_999_999
_LOGPROB = -0.5


class Wire:
    content_type = "text/event-stream"

    def __init__(self, fake):
        self.fake = fake
        self.tokens = fake.tokens

    def frame(self, event):
        return b"data: " + (event if isinstance(event, str) else json.dumps(event)).encode() + b"\n\n"

    def error(self, message, status):
        return {"error": {"message": message, "code": status}}

    def prompt_text(self, body):
        return body.get("text") or self.tokens.decode(body.get("prompt") or body["input_ids"])

    def setup(self, path, body):
        if path == "/v1/models":
            facts = {"max_model_len": self.fake.context_length, "owned_by": self.fake.owner}
            adapters = [{"id": name, "parent": self.fake.models[0]} for name in self.fake.adapters]
            return {"data": [{"id": name} | facts for name in self.fake.models] + adapters}
        if path == "/version":
            return {"version": self.fake.version}
        return {"tokens": self.fake.encode(body["prompt"])} if path == "/tokenize" else None

    def adapter_of(self, body):
        return body.get("model") if body.get("model") in self.fake.adapters else None

    def refusal(self, body):
        """The error for a request that the engine would not take, if it is one."""
        return

    def cut(self, ids, limit, stop_ids):
        """The ids up to the first stop token or the limit, and which of the two it was."""
        stop = next((n for n, token in enumerate(ids[:limit], 1) if token in stop_ids), None)
        return (ids[:stop], "stop") if stop else (ids[:limit], "length" if len(ids) > limit else "stop")

    def characters(self, ids):
        """The count so far, the id and the text of each token that does not end inside a character."""
        decoder, text = codecs.getincrementaldecoder("utf-8")("replace"), ""
        for count, token in enumerate(ids, 1):
            text += decoder.decode(self.tokens.pieces[token])
            if not decoder.getstate()[0]:
                yield count, token, text
                text = ""


class LlamaCppWire(Wire):
    """Ends only at the script's end, whatever stop tokens come before it."""

    path = "/completion"

    def setup(self, path, body):
        if path == "/props":
            settings = {"n_ctx": self.fake.context_length}
            about = {"build_info": self.fake.version, "model_path": self.fake.models[0]}
            return {"default_generation_settings": settings, **about}
        return {"tokens": self.fake.encode(body["content"])} if path == "/tokenize" else None

    def events(self, body, ids):
        ids, reason = self.cut(ids, body["n_predict"], ())
        cached = self.fake.cached_tokens
        yield {"tokens": [0], "tokens_predicted": 0, "prompt_progress": {"cache": cached}}
        for count, token, text in self.characters(ids):
            event = {"content": text, "tokens": [token], "stop": False, "tokens_predicted": count}
            if body["n_probs"]:
                entry = {"id": token, "logprob": _LOGPROB}
                event["completion_probabilities"] = [entry | {"top_logprobs": [entry]}]
            yield event
        kind = "eos" if reason == "stop" else "limit"
        yield {"stop": True, "stop_type": kind, "tokens_predicted": len(ids), "timings": {"cache_n": cached}}

    def unknown_token(self, count):
        return {"content": "?", "tokens": [_UNKNOWN_ID], "stop": False, "tokens_predicted": count}

    def overflow(self, body):
        return self.error("request (600 tokens) exceeds the available context size (4 tokens)", 400)


class VllmWire(Wire):
    path = "/v1/completions"

    def events(self, body, ids):
        ids, reason = self.cut(ids, body["max_tokens"], body["stop_token_ids"])
        for count, token in enumerate(ids, 1):
            choice = {"text": "", "token_ids": [token], "finish_reason": reason if count == len(ids) else None}
            if count == 1:
                choice["prompt_token_ids"] = body["prompt"]
            if "logprobs" in body:
                choice["logprobs"] = {"token_logprobs": [_LOGPROB], "top_logprobs": [{f"token_id:{token}": _LOGPROB}]}
            yield {"choices": [choice]}
        yield {"choices": [], "usage": {"prompt_tokens_details": {"cached_tokens": self.fake.cached_tokens}}}
        yield "[DONE]"

    def unknown_token(self, count):
        return {"choices": [{"token_ids": [_UNKNOWN_ID]}]}

    def overflow(self, body):
        return self.error("This model's maximum context length is 4 tokens.", 400)


class SglangWire(Wire):
    path = "/generate"

    def __init__(self, fake, incremental=False):
        super().__init__(fake)
        self._incremental = incremental

    def setup(self, path, body):
        if path == "/model_info":
            sees = bool(self.fake.tokens_per_image)
            return {"has_image_understanding": sees, "architectures": self.fake.architectures}
        if path != "/server_info":
            return super().setup(path, body)
        if self.fake.server_info is None:
            return None
        facts = {"version": self.fake.version, "max_req_input_len": self.fake.context_length - 6}
        return facts | {"enable_lora": self.fake.loads_adapters or None} | self.fake.server_info

    def adapter_of(self, body):
        """An adapter's bare name as the `model` means the base model."""
        return body.get("model", "").partition(":")[2] or body.get("lora_path")

    def events(self, body, ids):
        params = body["sampling_params"]
        ids, reason = self.cut(ids, params["max_new_tokens"], params["stop_token_ids"])
        for count in range(1, len(ids) + 1):
            shown = ids[count - 1 if self._incremental else 0 : count]
            finish = {"type": reason} if count == len(ids) else None
            meta = {"completion_tokens": count, "cached_tokens": self.fake.cached_tokens, "finish_reason": finish}
            meta["prompt_tokens"] = self._prompt_tokens(body)
            if body.get("return_logprob"):
                entries = [[_LOGPROB, token, None] for token in shown]
                meta |= {"output_token_logprobs": entries, "output_top_logprobs": [[entry] for entry in entries]}
            yield {"text": "", "output_ids": shown, "meta_info": meta}
        yield "[DONE]"

    def _prompt_tokens(self, body):
        ids = body.get("input_ids") or self.fake.encode(body["text"])
        return len(ids) + self.fake.tokens_per_image * len(body.get("image_data", ()))

    def refusal(self, body):
        prompt_tokens = self._prompt_tokens(body)
        room = self.fake.context_length - prompt_tokens
        if "image_data" not in body or body["sampling_params"]["max_new_tokens"] <= room:
            return None
        return self.error(f"Over the maximum context length: {prompt_tokens} tokens from the input messages", 400)

    def unknown_token(self, count):
        return {"output_ids": [_UNKNOWN_ID], "meta_info": {"completion_tokens": count + 1}}

    def overflow(self, body):
        return self.error("The input (600 tokens) is longer than the model's context length (4 tokens).", 400)


class OllamaWire(Wire):
    """Hides the token that ends the script, and goes on after any stop token before it."""

    path = "/api/generate"
    content_type = "application/x-ndjson"

    def frame(self, event):
        return json.dumps(event).encode() + b"\n"

    def error(self, message, status):
        return {"error": message}

    def prompt_text(self, body):
        return body["prompt"]

    def setup(self, path, body):
        if path == "/api/tags":
            return {"models": [{"name": f"{name}:latest"} for name in self.fake.models]}
        if path == "/api/version":
            return {"version": self.fake.version}
        facts = {"general.architecture": "llama", "llama.context_length": self.fake.context_length}
        if path == "/api/show" and body["verbose"]:
            facts |= self.fake.server_info
        return {"model_info": facts} if path == "/api/show" else None

    def events(self, body, ids):
        ids, reason = self.cut(ids, body["options"]["num_predict"], ())
        for _, _, text in self.characters(ids[:-1] if reason == "stop" else ids):
            entry = {"token": text, "logprob": _LOGPROB}
            logprobs = [entry | {"top_logprobs": [entry]}] if body.get("logprobs") else []
            yield {"response": text, "done": False, "logprobs": logprobs}
        yield {"response": "", "done": True, "done_reason": reason, "eval_count": len(ids)}

    def unknown_token(self, count):
        """It has no ids; the nearest thing is an id in place of the text."""
        return {"response": _UNKNOWN_ID, "done": False}

    def overflow(self, body):
        return self.error("the input length exceeds the context length", 400)


WIRES = {
    "llamacpp": LlamaCppWire,
    "vllm": VllmWire,
    "sglang": SglangWire,
    "sglang-incremental": partial(SglangWire, incremental=True),
    "ollama": OllamaWire,
}
