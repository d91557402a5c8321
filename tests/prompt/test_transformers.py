"""For ordinary conversations, the ids are those of transformers' apply_chat_template."""

import json
import re

import pytest
from jinja2.exceptions import SecurityError

from descant.formats import write_turn
from descant.model import Model
from tests.support import templates
from tests.support.conversations import TOOLS, call, calling, result, say
from tests.support.corpus import needs_corpus
from tests.support.small_models import chat_templates, markers_of, small_folder
from tests.support.vocabularies import model_folder, qwen_folder, sentencepiece_folder, smollm2_folder

pytestmark = pytest.mark.oracle

TEXT = " It's 12345 o'clock in 東京 🦜, e\u0301h?\r\n\n   camelCase(x)\t<b> "
SYSTEM, QUESTION, ANSWER = say("system", "Be brief."), say("user", TEXT), say("assistant", "Noon.")
CHATS = [[QUESTION], [SYSTEM, QUESTION], [SYSTEM, QUESTION, ANSWER, say("user", "And now?")]]
LOOP = [
    QUESTION,
    calling(call("abc123xyz", "get_weather", {"city": "Zürich", "days": [1, 2.5], "wind": None})),
    result("abc123xyz", '{"sky": "clear"}'),
]
THOUGHTFUL = [QUESTION, LOOP[1] | {"reasoning_content": "I should look."}, LOOP[2]]
LOOPS = [[SYSTEM, QUESTION], LOOP, [*LOOP, ANSWER, say("user", "Thanks.")]]


def tokenizer_of(folder):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(folder)


def reference(tokenizer, messages, tools=None, **options):
    messages = json.loads(json.dumps(messages))
    for function in (made["function"] for message in messages for made in message.get("tool_calls", ())):
        function["arguments"] = json.loads(function["arguments"])
    options.setdefault("add_generation_prompt", True)
    return tokenizer.apply_chat_template(messages, tools=tools, return_dict=False, **options)


def vision_templates():
    return [path for path in chat_templates() if re.search(r"""['"]image['"]""", path.read_text(encoding="utf-8"))]


def with_calls_as_text(messages, format):
    """A template that writes no calls is given the model's own output as the turn's text."""
    given = []
    for message in messages:
        functions = [made["function"] for made in message.get("tool_calls", ())]
        calls = [(function["name"], json.loads(function["arguments"])) for function in functions]
        given.append(say("assistant", write_turn(format, calls=calls)) if calls else message)
    return given


@pytest.mark.parametrize("folder", [smollm2_folder, sentencepiece_folder])
def test_chats_on_real_vocabularies(folder):
    model, tokenizer = Model.load(folder()), tokenizer_of(folder())
    for messages in CHATS:
        assert model.render(messages).token_ids == reference(tokenizer, messages)


@pytest.mark.parametrize("template", [templates.HERMES, templates.QWEN_XML], ids=["hermes", "xml"])
def test_tool_loops_and_options_on_a_real_vocabulary(tmp_path, template):
    folder = model_folder(tmp_path, template, base=qwen_folder)
    model, tokenizer = Model.load(folder), tokenizer_of(folder)
    for messages in [*LOOPS, THOUGHTFUL]:
        for thinking in (True, False):
            ids = model.render(messages, TOOLS, thinking=thinking).token_ids
            assert ids == reference(tokenizer, messages, TOOLS, enable_thinking=thinking)
    begun = [QUESTION, say("assistant", "It is")]
    expected = reference(tokenizer, begun, continue_final_message=True, add_generation_prompt=False)
    assert model.render(begun, continue_final_message=True).token_ids == expected


@needs_corpus
@pytest.mark.parametrize("style", ["byte_level", "sentencepiece"])
@pytest.mark.parametrize("path", chat_templates(), ids=lambda path: path.stem)
def test_real_templates(tmp_path, path, style):
    """Wherever transformers renders a conversation without losing any of it."""
    folder = small_folder(tmp_path, path.read_text(encoding="utf-8"), style)
    model, tokenizer = Model.load(folder, chat_template=path), tokenizer_of(folder)
    traits = model.renderer.template.traits
    cases = [(messages, None) for messages in CHATS] + [(messages, TOOLS) for messages in LOOPS]
    if traits.reasoning_field == "reasoning_content":
        cases.append((THOUGHTFUL, TOOLS))
    if traits.style.ids == "named":
        cases = json.loads(json.dumps(cases).replace("abc123xyz", "functions.get_weather:0"))
    compared = 0
    for messages, tools in cases:
        if tools and not (traits.writes_results and model.renderer.template.declares_tools):
            continue
        given = messages if traits.writes_calls else with_calls_as_text(messages, model.format)
        try:
            expected = reference(tokenizer, given, tools)
        except Exception:
            continue
        text, prompt = model.tokens.decode(expected), model.render(messages, tools)
        if all(word in text for word in ("Be brief.", "Zürich", "clear") if word in prompt.text):
            assert (model.tokens.decode(prompt.token_ids), prompt.token_ids) == (text, expected)
            compared += 1
    if not compared:
        pytest.skip("transformers cannot render this template")


@needs_corpus
@pytest.mark.parametrize("path", vision_templates(), ids=lambda path: path.stem)
def test_images_on_every_template_that_writes_them(tmp_path, path):
    template = path.read_text(encoding="utf-8")
    folder = small_folder(tmp_path, template, controls=[*markers_of(template), "]<]image[>["])
    model, tokenizer = Model.load(folder), tokenizer_of(folder)
    image, text = {"type": "image"}, {"type": "text", "text": "Which?"}
    if reference(tokenizer, [say("user", [image, text])]) == reference(tokenizer, [say("user", [text])]):
        pytest.skip("this template writes nothing for an image")
    for parts in ([image, text], [text, image, text, image], [image]):
        messages = [SYSTEM, say("user", parts), ANSWER, say("user", [image, image, text])]
        prompt = model.render(messages)
        assert prompt.text == tokenizer.decode(reference(tokenizer, messages))
        assert prompt.token_ids == reference(tokenizer, messages)
        assert len(prompt.images) == parts.count(image) + 2

    loop = [*LOOP[:2], result("abc123xyz", [text, image])]
    prompt = model.render(loop, TOOLS)
    assert (len(prompt.images), prompt.text.count("Which?")) == (1, 1)
    if model.renderer.template.images.in_results:
        try:
            expected = reference(tokenizer, loop, TOOLS)
        except SecurityError:
            pytest.skip("transformers refuses this template's code for calls")
        assert prompt.token_ids == expected


def test_a_model_is_made_from_a_loaded_tokenizer_as_it_is_now():
    tokenizer = tokenizer_of(qwen_folder())
    tokenizer.chat_template = templates.QWEN_XML
    model = Model.from_tokenizer(tokenizer)
    assert model.format.name == "qwen3_xml"
    assert model.rollout(LOOP, TOOLS).token_ids == reference(tokenizer, LOOP, TOOLS)
