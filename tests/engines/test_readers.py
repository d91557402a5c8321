"""The readers on their own: recordings of real engines, and events that the fake servers do not send."""

import json
import random

import pytest

from descant.core.tokens import TokenTable
from descant.engines import Batch, Ending
from descant.engines.adapters.llamacpp_reader import LlamaCppReader
from descant.engines.adapters.ollama import OllamaReader
from descant.engines.adapters.sglang import SglangReader
from descant.engines.adapters.vllm import VllmReader
from descant.engines.http.failures import Refusal
from descant.errors import ContextOverflowError, EngineError, RequestError
from tests.engines.driving import END, Output, encode, fake, request, run_once, table
from tests.support.corpus import corpus_lines, needs_corpus

OLD, NEW, DRAFT = "llama-server-b9222", "xllamacpp-b11549", "llama-server-b9222-draft-model"
VLLM, OLLAMA = "vllm-0.32.0-cpu", "ollama-0.24.0"
READERS = {OLD: LlamaCppReader, NEW: LlamaCppReader, DRAFT: LlamaCppReader, VLLM: VllmReader, OLLAMA: OllamaReader}


def sse(*events):
    return b"".join((e if isinstance(e, str) else f"data: {json.dumps(e)}").encode() + b"\n\n" for e in events)


def read(reader_type, data, size=10**9, tokens=None, **sampling):
    reader, batches = reader_type(tokens or table(), request(**sampling)), [Batch([])]
    for piece in [*(data[start : start + size] for start in range(0, len(data), size)), b""]:
        if batches[-1].ending is None and (batch := reader.feed(piece)):
            batches.append(batch)
    return Output(batches)


def recording(name, case):
    return next(record for record in corpus_lines(f"transcripts/{name}.jsonl") if record["case"] == case)


def replay(name, case, size=10**9, **sampling):
    events = recording(name, case)["response"]
    for event in events:
        if isinstance(event, dict) and event.get("timings") == "(omitted)":
            del event["timings"]
    data = "".join(f"{json.dumps(event)}\n" for event in events).encode() if name == OLLAMA else sse(*events)
    return read(READERS[name], data, size, **sampling)


@needs_corpus
@pytest.mark.parametrize("size", [1, 97, 10**9])
@pytest.mark.parametrize(
    ("name", "case", "text", "ending"),
    [
        (OLD, "split_utf8_stream", "a🦜b你好<|im_end|>", Ending("stop", 11)),
        (NEW, "split_utf8_stream", "a🦜b你好<|im_end|>", Ending("stop", 11)),
        (NEW, "split_utf8_cut_by_length", "a", Ending("length", 11, False, 3)),
        (NEW, "special_token_hidden", "a<|im_start|>b<|im_end|>", Ending("stop", 11)),
        (NEW, "special_with_split_utf8", "<|im_start|>🦜<|im_start|><|im_end|>", Ending("stop", 11)),
        (NEW, "special_after_partial_utf8_preserved", "a�<|im_start|>b<|im_end|>", Ending("stop", 11, False, 5)),
        (NEW, "return_progress", "Hi", Ending("length", 11)),
        (OLD, "cached_and_length", "Hello! How", Ending("length", 11)),
        (VLLM, "split_utf8", "a🦜b<|im_end|>", Ending("stop")),
        (VLLM, "stop_token_ids", " 4, 5", Ending("stop")),
        (VLLM, "cache_hit", "\n", Ending("length", 256)),
        (VLLM, "structural_tag_special_as_token", "a<|im_start|>b<|im_end|>", Ending("stop")),
        (OLLAMA, "cached_and_length", "Hi, I", Ending("length", 0, False, 3)),
        (OLLAMA, "stop_cleared_special_token_visible", "<|im_start|>user\n", Ending("length", 0, False, 3)),
    ],
)
def test_recorded_streams(name, case, text, ending, size):
    output = replay(name, case, size)
    assert (output.text, output.ending) == (text, ending)


@needs_corpus
@pytest.mark.parametrize("name", [OLD, NEW])
def test_restored_ids_are_those_of_the_reply_that_was_not_streamed(name):
    (whole,) = recording(name, "split_utf8_nonstream")["response"]
    assert replay(name, "split_utf8_stream").ids[:-1] == whole["tokens"][:-1]


@needs_corpus
@pytest.mark.parametrize(
    ("name", "case"), [(OLD, "n_probs"), (NEW, "n_probs"), (VLLM, "logprobs"), (OLLAMA, "logprobs")]
)
def test_recorded_logprobs(name, case):
    output = replay(name, case, logprobs=2)
    assert b"".join(entry.token for entry in output.logprobs).decode() == output.text
    assert {other.token for other in output.logprobs[0].top} == {b"Hi", b"Hello"}


@needs_corpus
@pytest.mark.parametrize(
    ("name", "case", "error", "message"),
    [
        (OLD, "prompt_too_long", ContextOverflowError, "600 tokens > 512"),
        (VLLM, "prompt_too_long", ContextOverflowError, "600 tokens > 512"),
        (OLLAMA, "overflow_no_truncate", ContextOverflowError, "600 tokens > 256"),
        (NEW, "bad_grammar", RequestError, "grammar"),
        (NEW, "bad_token_id", RequestError, "invalid tokens"),
        (VLLM, "bad_structural_tag", RequestError, "structural_tag"),
        (VLLM, "unknown_model", EngineError, "no such model"),
        (OLLAMA, "bad_format", EngineError, "invalid format"),
    ],
)
def test_recorded_refusals(name, case, error, message):
    record = recording(name, case)
    refusal = Refusal(record["response"][0], record["status"])
    with pytest.raises(error, match=message):
        raise refusal.explain(600, 256, refusal.message)


@needs_corpus
@pytest.mark.parametrize(("name", "case"), [(NEW, "midstream_error"), (VLLM, "bad_token_id"), (OLLAMA, "empty_prompt")])
def test_recorded_errors_under_http_200(name, case):
    with pytest.raises(Refusal):
        replay(name, case)


def test_a_refused_sampling_value_is_the_callers_fault():
    error = Refusal({"error": {"message": "at most 20", "param": "logprobs"}}, 400).explain(1, None)
    assert isinstance(error, RequestError)
    assert error.param == "logprobs"


def test_llamacpp_ids_are_exact_or_said_not_to_be():
    rng = random.Random(0)
    ranges = [(0x20, 0x7E), (0xA1, 0x17F), (0x900, 0x97F), (0x4E00, 0x9FFF), (0x1F600, 0x1F64F)]
    texts = ["".join(chr(rng.randint(*rng.choice(ranges))) for _ in range(6)) for _ in range(40)]
    with fake("llamacpp", *texts) as server:
        outputs = [run_once(server) for _ in texts]
    for text, output in zip(texts, outputs, strict=True):
        assert output.text == f"{text}<|im_end|>"
        assert len(output.ids) == len(encode(text)) + 1
        assert output.ids[:-1] == encode(text) or not output.ending.exact
    assert sum(output.ending.exact for output in outputs) > 30


def test_llamacpp_gap_with_two_readings_is_inexact():
    tokens = TokenTable([b"\xf0", b"\x9f\xa6", b"\xf0\x9f", b"\xa6", b"\x9c"], {}, frozenset())
    event = {"content": "🦜", "tokens": [4], "tokens_predicted": 3}
    output = read(
        LlamaCppReader, sse(event, {"stop": True, "stop_type": "limit", "tokens_predicted": 3}), tokens=tokens
    )
    assert (tokens.decode(output.ids), output.ending) == ("🦜", Ending("length", 0, False, 3))


def test_llamacpps_own_end_token_becomes_a_stop_token():
    end = {"content": "<|endoftext|>", "tokens": [0], "tokens_predicted": 1}
    assert read(LlamaCppReader, sse(end, {"stop": True, "stop_type": "eos", "tokens_predicted": 1}), 1).ids == [END]


def test_a_control_token_that_waits_for_the_next_event_keeps_its_logprob():
    ids = [*encode("a"), 1, *encode("b")]
    events = [
        {
            "content": table().decode([id]),
            "tokens": [id],
            "tokens_predicted": n,
            "completion_probabilities": [{"id": id}],
        }
        for n, id in enumerate(ids, 1)
    ]
    reader = LlamaCppReader(table(), request(logprobs=0))
    batches = [reader.feed(sse(*events[:2])), reader.feed(sse(events[2]))]
    assert [[entry.token for entry in batch.logprobs] for batch in batches] == [[b"a"], [b"<|im_start|>", b"b"]]


def test_sglang_abort_is_a_refusal():
    finish = {"type": "abort", "status_code": 400, "message": "exceeds the maximum allowed length (90 tokens)"}
    with pytest.raises(Refusal) as caught:
        read(SglangReader, sse({"output_ids": [5], "meta_info": {"completion_tokens": 1, "finish_reason": finish}}))
    assert "95 tokens > 90" in str(caught.value.explain(95, 100))


def test_comments_crlf_and_a_missing_last_newline_are_read():
    event = json.dumps({"choices": [{"token_ids": [5, 6], "finish_reason": "length"}]})
    output = read(VllmReader, f": ping\r\n\r\nevent: message\r\ndata:{event}".encode(), 7)
    assert (output.ids, output.ending) == ([5, 6], Ending("length"))


@pytest.mark.parametrize("reader_type", [LlamaCppReader, VllmReader, SglangReader, OllamaReader])
def test_no_event_raises_anything_but_an_engine_fault(reader_type):
    rng = random.Random(0)
    keys = "content tokens tokens_predicted stop stop_type choices token_ids finish_reason logprobs meta_info type"
    keys += " output_ids completion_tokens output_token_logprobs response done done_reason error message code param"

    def value(depth):
        if depth and rng.random() < 0.6:
            entries = {rng.choice(keys.split()): value(depth - 1) for _ in range(rng.randint(1, 3))}
            return entries if rng.random() < 0.7 else [entries]
        return rng.choice([None, True, -1, 1, 3, 10**30, "", "stop", "🦜", [], [5], [-1], [[5]], {}])

    for _ in range(3000):
        try:
            batch = reader_type(table(), request(logprobs=1)).feed(sse(value(3), value(3)))
        except Refusal as refusal:
            assert isinstance(refusal.explain(5, None), EngineError)
        except EngineError:
            continue
        else:
            assert batch is None or all(0 <= token < len(table().pieces) for token in batch.ids)


def test_a_line_without_end_is_given_up():
    reader = VllmReader(table(), request())
    with pytest.raises(EngineError, match="more than 64 MiB"):
        for _ in range(65):
            reader.feed(b"x" * 2**20)


@pytest.mark.parametrize("size", [1, 7, 10**9])
@pytest.mark.parametrize("line_end", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf", b"\xef\xbb\xbf: hello\n\n"])
@pytest.mark.parametrize("ping", ["data: {}", "data:{ }", "event: ping\ndata: {}", "data:"])
def test_every_spelling_of_server_sent_events_is_read(size, line_end, start, ping):
    first = {"choices": [{"token_ids": [5]}]}
    last = {"choices": [{"token_ids": [6], "finish_reason": "length"}]}
    data = (start + sse(first, ping, last, ping, "data: [DONE]")).replace(b"\n", line_end)
    output = read(VllmReader, data, size)
    assert (output.ids, output.ending) == ([5, 6], Ending("length"))


@pytest.mark.parametrize("size", [1, 7, 4096, 5000, 10**9])
def test_the_prompt_that_vllm_repeats_is_passed_over_however_it_is_cut(size):
    choice = {"text": '"prompt_token_ids":[', "prompt_token_ids": list(range(3000)), "token_ids": [65, 66]}
    first = "data: " + json.dumps({"choices": [choice]}, separators=(",", ":"))
    last = {"choices": [{"token_ids": [67], "finish_reason": "length"}]}
    assert read(VllmReader, sse(first, last, "data: [DONE]"), size).ids == [65, 66, 67]
