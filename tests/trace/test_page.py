"""The page in real Chromium, opened from a file as a user would."""

import json

import pytest
from playwright.sync_api import expect

from descant.formats import get_format
from descant.trace.page import write_page
from descant.trace.replay_file import replay_file
from tests.support.pictures import from_tool, from_user, picture, url_of, with_history
from tests.support.server import APIS, WEATHER, request_for
from tests.support.small_models import small_model
from tests.support.turns import hermes_call
from tests.trace.recording import CALL, MARKUP, SAMPLE, SEEING, studio_of

pytestmark = pytest.mark.programs

SELECTED = ".token[aria-selected=true]"


@pytest.fixture
def show(open_page, tmp_path):
    def show(trace, **options):
        write_page(replay_file(trace, **options), tmp_path / "page.html")
        return open_page(tmp_path / "page.html", ".banner")

    return show


def text_of(page, selector):
    return "".join(page.locator(selector).all_text_contents())


def frame_of(page):
    return json.loads(page.text_content("#frame"))


def test_tokens_show_what_they_became(show):
    page = show(SAMPLE)
    assert text_of(page, "#choices .text") == "I'll check all three.\n"
    assert text_of(page, "#choices .name") == "get_weather" * 3
    assert text_of(page, "#choices .broken") == ' {"city": "Buenos'
    assert text_of(page, "#choices .control") == f"<think></think>{'<tool_call></tool_call>' * 2}<tool_call>"
    assert page.locator("#choices .first").count() == 26
    assert page.locator(".call .status").all_text_contents() == ["repaired (comma)", "ok", "cut"]
    kinds = (".reasoning", ".text", ".name", ".arguments:not(.broken)", ".broken:not(.fault)", ".markup")
    colour = "token => getComputedStyle(token).backgroundColor"
    assert len({page.locator(f"#choices {kind}:nth-child(even)").first.evaluate(colour) for kind in kinds}) == 6


def test_the_legend_has_only_what_occurs(show, studio):
    page = show(studio.play("Hello.").record("chat", request_for("chat"))[1])
    legend = page.locator("#legend :visible").all_text_contents()
    assert legend == ["text", "markup", "control token", "first of a batch"]


@pytest.mark.parametrize("api", APIS)
def test_a_token_leads_to_its_event_and_back(show, studio, api):
    page = show(studio.play(f"Now.\n{CALL}").record(api, request_for(api, stream=True))[1])
    page.locator("#choices .arguments", has_text="s").click()
    expect(page.locator("#inspector")).to_contain_text("arguments of get_weather: ok")
    expect(page.locator("#frame")).to_contain_text('": "s"')
    page.locator(".event[aria-selected=true] + .event").click()
    expect(page.locator("#frame")).to_contain_text('": "l"')
    expect(page.locator(SELECTED)).to_have_text("l")


def test_an_event_leads_to_content_rather_than_markup(show):
    page = show(SAMPLE)
    page.locator(".event", has_text="They are packing").click()
    expect(page.locator(SELECTED)).to_have_text("They")


def test_the_keyboard(show):
    page = show(SAMPLE)
    page.focus("#choices .tokens")
    steps = {"Home": "<think>", "ArrowDown": " for", "ArrowRight": " three", "n": "I", "p": "They", "End": "os"}
    for key, token in steps.items():
        page.keyboard.press(key)
        assert page.text_content(SELECTED) == token, key


def test_a_call_leads_to_its_tokens(show):
    page = show(SAMPLE)
    expect(page.locator(".call.bad")).to_contain_text("cut at the request's limit of 109 tokens")
    page.click(".call.bad")
    expect(page.locator("#inspector")).to_contain_text("arguments of get_weather: cut")


def test_the_prompt(show):
    page = show(SAMPLE)
    page.locator("summary", has_text="Prompt").click()
    page.locator(".prompt.control").first.click()
    expect(page.locator("#inspector")).to_contain_text('"<|im_start|>"control token, id 151644')


def test_differences_and_other_batching(show):
    page = show(SAMPLE, format=get_format("pythonic"), batch_size="all")
    expect(page.locator(".banner.failed")).to_contain_text("call get_weather: repaired (comma)")
    assert page.locator("#choices .first").count() == 1


def test_several_choices(show, studio):
    page = show(studio.play("A", "B").record("chat", request_for("chat", n=2))[1])
    page.locator("#choices section").nth(1).locator(".text").click()
    [choice] = frame_of(page)["choices"]
    assert (choice["index"], choice["delta"]["content"]) == (1, page.text_content(SELECTED))


def test_a_refused_request(show, studio):
    page = show(studio.record("chat", request_for("chat", tool_choice=MARKUP))[1])
    expect(page.locator(".banner.failed")).to_contain_text("400")
    expect(page.locator("aside")).to_be_hidden()
    assert page.locator("img").count() == 0


@pytest.mark.parametrize("api", APIS)
def test_what_anyone_wrote_stays_text(show, studio, api):
    call = json.dumps({"name": MARKUP, "arguments": {MARKUP: MARKUP}})
    studio.play(
        f"<think>\n{MARKUP}\n</think>\n\n{MARKUP}\u202e\x1b\n<tool_call>\n{call}\n</tool_call>", batch_size="all"
    )
    body = request_for(api, MARKUP, tools=[WEATHER | {"description": MARKUP}], model=MARKUP, stream=True)
    page = show(studio.record(api, body)[1])
    for summary in page.locator("summary").all():
        summary.click()
    page.locator("#choices .name").first.click()
    assert text_of(page, "#choices .reasoning") == MARKUP
    assert text_of(page, "#choices .text") == f"{MARKUP}\\u202e\\u001b"
    for part in ("#inputs pre", "#inputs .tokens", ".history", ".call", "#inspector", "#events"):
        assert MARKUP in text_of(page, part), part
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)
    assert page.title().startswith("Descant trace")


def test_what_a_trace_says_of_itself_stays_text(show, tmp_path):
    trace = json.loads(SAMPLE.read_bytes())
    trace["id"] = trace["server"]["model"] = f"{MARKUP}\u202e"
    trace["generation"]["choices"][0]["events"][2].update(name=MARKUP, status=MARKUP, repairs=[MARKUP])
    trace["error"] = {"status": 502, "code": MARKUP, "message": MARKUP}
    (path := tmp_path / "trace.json").write_text(json.dumps(trace))
    page = show(path)
    assert text_of(page, "#facts").count(f"{MARKUP}\\u202e") == 2
    assert text_of(page, "#outcome").count(MARKUP) == 5
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)


def test_of_100_000_tokens_only_those_in_view_are_drawn(show, studio):
    """Each token came in a batch of its own, so there are as many events."""
    studio.play("A few more words.\n" * 5600 + CALL, batch_size="all")
    page = show(studio.record("chat", request_for("chat", max_tokens=200_000))[1], batch_size=1)
    assert int(page.text_content("#choices h2 .note").split()[0].replace(",", "")) > 100_000
    page.locator("#turn").evaluate("pane => pane.scrollTo(0, pane.scrollHeight / 2)")
    page.wait_for_function("() => document.elementFromPoint(45, 400).closest('.token')")
    page.click(".call")
    expect(page.locator(SELECTED)).to_be_in_viewport()
    expect(page.locator(".event[aria-selected=true]")).to_be_in_viewport()
    assert frame_of(page)["choices"][0]["delta"]["tool_calls"][0]["function"]["name"] == "get_weather"
    assert page.locator("*").count() < 10_000


def test_a_batch_that_spans_calls(show, studio):
    """On Responses a call's first frames close the text before it. test_faults.py has the links on every API."""
    api = "responses"
    calls = "\n".join(hermes_call(f'{{"city": "{city}"}}') for city in ("Oslo", "Rome", "Kyiv"))
    page = show(studio.play(f"Now.\n{calls}", batch_size="all").record(api, request_for(api, stream=True))[1])
    page.locator("#choices .call").first.click()
    assert "get_weather" in page.text_content("#frame")
    page.locator("#choices .arguments", has_text="K").click()
    assert "Kyiv" in page.text_content("#frame")
    page.locator("#choices .text").first.click()
    page.locator("#events").evaluate("list => list.scrollTo(0, list.scrollHeight)")
    page.locator(".event", has_text="Kyiv").first.click()
    assert text_of(page, ".carried") == '{"city": "Kyiv"}'


def test_a_stray_quote_in_a_long_call(show, studio):
    arguments = '{"city": "' + "words " * 500 + 'a 5" nail ' + "words " * 400 + '"}'
    body = request_for("messages", stream=True, max_tokens=9000)
    page = show(studio.play(hermes_call(arguments), batch_size="all").record("messages", body)[1])
    expect(page.locator(".call.bad")).to_contain_text("break at character 3,014 of")
    page.click(".call.bad")
    expect(page.locator(f"{SELECTED}.fault")).to_be_in_viewport()
    assert page.text_content(SELECTED) == '"'
    assert page.locator(SELECTED).evaluate("token => token.previousSibling.textContent") == "5"


def test_the_inspector_shows_its_api_line_in_a_small_window(show):
    page = show(SAMPLE, batch_size="all")
    page.set_viewport_size({"width": 900, "height": 500})
    page.locator("#choices .arguments").last.click()
    expect(page.locator("#inspector dt:text('API') + dd")).to_be_in_viewport(ratio=1)


@pytest.mark.parametrize("filler", [1500, 25_000], ids=["drawn at once", "drawn in view"])
def test_the_prompt_reads_as_it_was_written(show, studio, filler):
    words = "東京タワー שָׁלוֹם 🇳🇴 👩‍👩‍👧"
    text = f"{words} {'abcde' * (filler // 5)}!"
    page = show(studio.play("Yes.").record("chat", request_for("chat", text, tools=[]))[1])
    page.locator("summary", has_text="Prompt").click()
    expect(page.locator(".prompt", has_text="🇳🇴")).to_have_text("🇳🇴")
    assert f"user\n{text}<|im_end|>" in page.locator("#inputs .lines").first.inner_text()
    page.locator("summary", has_text="Prompt").scroll_into_view_if_needed()
    assert page.evaluate("words => find(words) && !!getSelection().anchorNode.parentNode.closest('.tokens')", words)


def test_a_body_that_is_not_json(show, studio):
    page = show(studio.record("chat", f'{{"model": "{MARKUP}" "messages": []}}'.encode())[1])
    expect(page.locator(".banner.failed")).to_contain_text("not valid JSON")
    expect(page.locator("pre mark")).to_be_visible()
    assert page.locator("pre mark").evaluate("mark => mark.nextSibling.data") == 'messages": []}'
    assert MARKUP in text_of(page, "#inputs pre")


def test_what_was_left_out_and_calls_to_mcp_servers(show, studio):
    call = {"type": "mcp_call", "id": "m", "server_label": "docs", "name": "find", "arguments": "{}", "output": "Yes"}
    history = [{"role": "user", "content": "Go."}, call, {"role": "user", "content": "More."}]
    body = with_history("responses", history, tools=[WEATHER | {"name": "mcp__sky__look"}], novelty=1)
    body["tools"].append({"type": "web_search"})
    page = show(studio.play(hermes_call(name="mcp__sky__look")).record("responses", body)[1])
    assert page.locator(".banner.warning").all_text_contents() == ["Ignored fields novelty", "Skipped tools web_search"]
    assert page.locator(".badge").all_text_contents() == ["MCP: docs", "MCP: sky"]


def test_images_stand_at_their_place_in_the_prompt(show, tmp_path):
    kinds = ("PNG", "JPEG", "GIF", "WEBP")
    images = [picture("red", kind, (10 + number, 300)) for number, kind in enumerate(kinds)]
    with studio_of(small_model(SEEING, format="hermes"), tmp_path / "traces") as studio:
        _, path = studio.play("Red.").record("chat", from_user("chat", "Look:", *images, "Well?"))
    page = show(path)
    page.locator("summary", has_text="Prompt").click()
    facts = (
        "images => Promise.all(images.map(i => i.decode().then(() => [i.previousSibling.textContent, i.naturalWidth])))"
    )
    assert page.locator(".tokens img").evaluate_all(facts) == [["<|image|>", width] for width in (10, 11, 12, 13)]
    assert "base64" not in text_of(page, "#inputs")


def test_no_image_is_fetched_and_no_svg_is_drawn(show, studio):
    """The model reads only text, so the server opens none of these either."""
    svg = f"<svg xmlns='http://www.w3.org/2000/svg'><script>document.title='ran'</script>{' ' * 2000}</svg>".encode()
    remote = f"{studio.url}/cat.png"
    parts = ({"url": url_of(svg, "image/svg+xml")}, {"url": url_of(svg)}, {"url": remote}, picture("blue"))
    page = show(studio.play("Hm.").record("messages", from_tool("messages", *parts))[1])
    for summary in page.locator("summary").all():
        summary.click()
    assert (
        page.locator("img").evaluate_all("images => images.map(image => image.alt.slice(0, 12))")
        == ["image 1: PNG"] * 2
    )
    assert f"does not load: {remote}" in text_of(page, ".history")
    assert url_of(svg)[-200:] not in text_of(page, "#inputs")
