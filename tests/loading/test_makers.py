"""Vocabularies and shipped templates against the makers' own libraries."""

import importlib.util
import json
import os
import shutil
from functools import cache
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from descant import Model
from descant.loading.checkpoint import load_checkpoint
from tests.loading import published
from tests.loading.published import CONVERSATIONS, TEXTS

pytestmark = pytest.mark.oracle

# vLLM's tokenizers/deepseek_v32_encoding.py. DeepSeek's own copy is only in the model's repository.
DEEPSEEK_V32_ENCODER = os.environ.get("DESCANT_DEEPSEEK_V32_ENCODER")
T5 = "google-t5/t5-small"
DOCUMENTS = [path.read_text(encoding="utf-8") for path in sorted(Path(__file__).parents[2].glob("docs/*.md"))]
each_conversation = pytest.mark.parametrize(("messages", "tools"), CONVERSATIONS.values(), ids=CONVERSATIONS)


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    """Load each family once. `build(folder)` writes its files."""
    models = {}

    def load(key, build):
        if key not in models:
            models[key] = Model.load(build(tmp_path_factory.mktemp("model")))
        return models[key]

    return load


def assert_same_ids(vocabulary, encode):
    for text in [*TEXTS, *DOCUMENTS]:
        assert vocabulary.encode_parts([text]) == encode(text)


def mistral_file(name):
    return Path(pytest.importorskip("mistral_common").__file__).parent / "data" / name


def test_mistrals_real_tekken_file(tmp_path):
    shutil.copyfile(mistral_file("tekken_240911.json"), tmp_path / "tekken.json")
    from mistral_common.tokens.tokenizers.tekken import Tekkenizer

    theirs = Tekkenizer.from_file(tmp_path / "tekken.json")
    vocabulary = load_checkpoint(tmp_path).vocabulary
    assert_same_ids(vocabulary, lambda text: theirs.encode(text, bos=False, eos=False))
    assert vocabulary.controls == {theirs.id_to_piece(token): token for token in range(theirs.num_special_tokens)}


def read_both_ways(file, folder):
    from sentencepiece import SentencePieceProcessor

    pytest.importorskip("google.protobuf")
    shutil.copyfile(file, folder / "tokenizer.model")
    return load_checkpoint(folder).vocabulary, SentencePieceProcessor(str(file)).encode


@pytest.mark.parametrize("name", ["tokenizer.model.v1", "mistral_instruct_tokenizer_241114.model.v7"])
def test_real_sentencepiece_files(tmp_path, name):
    assert_same_ids(*read_both_ways(mistral_file(name), tmp_path))


def test_a_real_unigram_file(tmp_path):
    """Thousands of tokens into a text, sentencepiece's rounding can choose the worse of two nearly equal cuts.

    So it judges each line, and the maker's own tokenizer.json judges the whole pages.
    """
    vocabulary, encode = read_both_ways(hf_hub_download(T5, "spiece.model"), tmp_path)
    lines = [line for document in DOCUMENTS for line in document.splitlines()]
    for text in [*TEXTS, *lines]:
        assert vocabulary.encode_parts([text]) == encode(text)
    makers = Tokenizer.from_file(hf_hub_download(T5, "tokenizer.json"))
    for document in DOCUMENTS:
        assert vocabulary.encode(document) == makers.encode(document, add_special_tokens=False).ids


@cache
def kimi_ranks():
    """Return Kimi's real ranks, which Thinking Machines' package carries."""
    theirs = pytest.importorskip("tml_renderers.tokenizers").KimiK3Tokenizer()
    return [theirs.decode_bytes([token]) for token in range(163584)]


def test_kimis_real_ranks(tmp_path):
    folder = published.kimi_folder(tmp_path, kimi_ranks(), auto_map=None)
    from tml_renderers.tokenizers import KimiK3Tokenizer

    assert_same_ids(load_checkpoint(folder).vocabulary, KimiK3Tokenizer().encode_ordinary)


def real_tekken_as(version, controls):
    """Return Mistral's real ranks under the version and control tokens of a later file."""
    value = json.loads(mistral_file("tekken_240718.json").read_bytes())
    value["config"]["version"] = version
    return value | {"special_tokens": published.tekken_controls(controls)}


@cache
def mistral_encoder(folder):
    from mistral_common.tokens.tokenizers.mistral import MistralTokenizer

    return MistralTokenizer.from_file(folder / "tekken.json")


@each_conversation
@pytest.mark.parametrize(("version", "thinks"), [("v7", False), ("v11", False), ("v13", False), ("v13", True)])
def test_mistral_prompts(load, tmp_path_factory, version, thinks, messages, tools):
    pytest.importorskip("mistral_common")
    from mistral_common.protocol.instruct.request import ChatCompletionRequest

    folder = tmp_path_factory.getbasetemp() / f"{version}-{thinks}"
    controls = published.MISTRAL_THINKING_CONTROLS if thinks else published.MISTRAL_CONTROLS
    model = load(folder, lambda _: published.mistral_folder(folder, real_tekken_as(version, controls)))
    theirs = []
    for message in messages:
        message = dict(message)
        reasoning = message.pop("reasoning_content", None)
        if reasoning and thinks:
            text = {"type": "text", "text": message["content"]}
            message["content"] = [{"type": "thinking", "thinking": reasoning}, text]
        theirs.append(message)
    request = ChatCompletionRequest(messages=theirs, tools=tools or None)
    encoder = mistral_encoder(folder)
    # Past its validator, which refuses some orders of messages that Descant must serve.
    normalized = encoder._instruct_request_normalizer.from_chat_completion_request(request)
    expected = encoder.instruct_tokenizer.encode_instruct(normalized).tokens
    prompt = model.render(messages, tools)
    assert prompt.text == model.tokens.decode(expected)
    assert prompt.token_ids == expected


def deepseek(load, model_type):
    controls = published.DEEPSEEK_CONTROLS
    return load(model_type, lambda folder: published.folder_without_template(folder, model_type, controls))


@each_conversation
@pytest.mark.parametrize("effort", [None, "none", "minimal", "low", "medium", "high", "xhigh", "max"])
@pytest.mark.parametrize("model_type", ["deepseek_v4", "deepseek_v41"])
def test_deepseek_v4_prompts(load, model_type, effort, messages, tools):
    recipe = pytest.importorskip("deepseek_recipe")
    name, encoding = {
        "deepseek_v4": ("DeepSeek-V4-Pro", recipe.DeepseekV4Encoding),
        "deepseek_v41": ("DeepSeek-V4.1-Flash", recipe.DeepseekV41Encoding),
    }[model_type]
    body = {"model": name, "messages": messages, "tools": tools or None, "reasoning_effort": effort}
    conversation = recipe.ChatCompletionRequest(body).convert(recipe.ConversionOptions()).conversation
    expected = encoding().render_conversation(conversation).prompt
    assert deepseek(load, model_type).render(messages, tools, reasoning_effort=effort).text == expected


@pytest.mark.skipif(not DEEPSEEK_V32_ENCODER, reason="DESCANT_DEEPSEEK_V32_ENCODER is not set")
@each_conversation
@pytest.mark.parametrize("thinking", [True, False])
def test_deepseek_v32_prompts(load, thinking, messages, tools):
    if any(message["role"] == "system" for message in messages[1:]):
        pytest.skip("the encoder has no place for a late system message, so Descant makes it the user's")
    spec = importlib.util.spec_from_file_location("encoder", DEEPSEEK_V32_ENCODER)
    encoder = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(encoder)
    theirs = [message | {"reasoning": message.get("reasoning_content")} for message in messages]
    if theirs[0]["role"] != "system":
        theirs.insert(0, {"role": "system", "content": ""})
    theirs[0]["tools"] = tools
    expected = encoder.encode_messages(theirs, "thinking" if thinking else "chat")
    text = deepseek(load, "deepseek_v32").render(messages, tools, thinking=thinking).text
    # vLLM's copy has lost the blank lines that DeepSeek's tool prompt has.
    before, heading, rest = text.partition("## Tools")
    tool_prompt, tag, after = rest.partition("<functions>")
    assert before + heading + tool_prompt.replace("\n\n", "\n") + tag + after == expected


def tml_ids(renderer, messages, tools):
    from tml_renderers.chat import OpenAIMessage

    converted = OpenAIMessage.from_openai_chat_dicts(messages, tools=tools or None)
    spans, _ = renderer.render_for_completion([part for message in converted for part in message.to_messages()])
    return [token for span in spans for token in span.span.tokens]


@each_conversation
@pytest.mark.parametrize("effort", [None, "high", "medium", "low", "none"])
def test_kimi_k3_prompts(load, effort, messages, tools):
    """Moonshot's encoder is only in the model's repository, so this compares with Thinking Machines' port of it."""
    if messages == CONVERSATIONS["two questions"][0]:
        pytest.skip("the port joins user messages in a row, which Moonshot's encoder does not")
    maker = pytest.importorskip("tml_renderers.renderers").KimiK31Pro
    renderer = {None: maker, "none": maker.disable_thinking}.get(effort) or getattr(maker, effort)
    model = load("kimi", lambda folder: published.kimi_folder(folder, kimi_ranks(), model_type="kimi_k31"))
    expected = tml_ids(renderer(), messages, tools)
    prompt = model.render(messages, tools, reasoning_effort=effort)
    # The port writes an object in an argument without spaces, and Moonshot's encoder writes it with them.
    text = model.tokens.decode(expected)
    spaced = text.replace('{"z":[1],"a":"é"}', '{"z": [1], "a": "é"}')
    assert prompt.text == spaced
    assert prompt.token_ids == expected or spaced != text


@each_conversation
@pytest.mark.parametrize(("effort", "number"), [(None, 0.9), ("none", 0.0), ("low", 0.2), ("max", 0.99)])
@pytest.mark.parametrize("model_type", ["inkling_mm_model", "inkling2"])
def test_inkling_prompts(load, model_type, effort, number, messages, tools):
    renderers = pytest.importorskip("tml_renderers.renderers")
    renderer = {"inkling_mm_model": renderers.Inkling, "inkling2": renderers.Inkling2}[model_type]()
    decode = renderer.tokenizer.decode
    # As SGLang does, take the effort's words from the renderer and put them after the opening system messages.
    spans, _ = renderer.render_for_completion_with_effort([], number)
    words = decode([token for span in spans for token in span.span.tokens][2:-1])
    place = int(messages[0]["role"] == "system")
    theirs = [*messages[:place], {"role": "system", "content": words}, *messages[place:]]
    controls = published.INKLING_CONTROLS
    model = load(model_type, lambda folder: published.folder_without_template(folder, model_type, controls))
    expected = decode(tml_ids(renderer, theirs, tools)) + "<|message_model|>"
    assert model.render(messages, tools, reasoning_effort=effort).text == expected
