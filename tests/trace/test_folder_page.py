"""The page of a whole folder in real Chromium, opened from a file as a user would."""

import json

import pytest
from playwright.sync_api import expect

from descant.trace.page import folder as folder_page
from tests.support.command import descant
from tests.trace.recording import GRANITE_TRACES, MARKUP

pytestmark = pytest.mark.programs


@pytest.fixture
def show(open_page, tmp_path):
    def show(folder, *options):
        assert descant("traces", folder, "--html", tmp_path / "page.html", *options).status == 0
        return open_page(tmp_path / "page.html", "#summary b")

    return show


def column(page, number):
    return page.locator(f"tbody td:nth-child({number})").all_text_contents()


def test_sorting_filtering_and_opening_a_real_model_s_bad_call(show):
    page = show(GRANITE_TRACES)
    assert column(page, 8) == ["", "get_weather", "pay"]
    page.click("th :text('seconds')")
    assert column(page, 8) == ["pay", "", "get_weather"]
    page.fill("[name=words]", "MAXIMUM")
    assert column(page, 8) == ["pay"]
    page.click("[type=reset]")
    expect(page.locator("tbody tr")).to_have_count(3)
    page.fill("[name=since]", "2026-12-29T22:08")
    assert column(page, 8) == []
    page.fill("[name=since]", "")
    page.click("#summary button:has-text('schema')")
    expect(page.locator("#summary")).to_contain_text("1 of 3 traces, 1 with faults")

    page.click("tbody tr")
    expect(page.locator(".call.bad")).to_contain_text("500 is greater than the maximum of 100The client never saw it")
    page.locator("#choices section", has_text="try 2").locator(".text", has_text="sorry").click()
    assert json.loads(page.text_content("#frame"))["choices"][0]["delta"] == {"content": " sorry"}
    page.go_back()
    expect(page.locator("tbody tr")).to_be_visible()


def test_following_a_real_conversation_to_where_its_cache_was_lost(show):
    page = show(GRANITE_TRACES)
    assert column(page, 7) == ["202 tokens lost", "", ""]
    page.click("tbody tr:has-text('get_weather')")
    call_id = page.text_content("#choices .call .id")
    page.click("#conversation :text('next')")
    expect(page.locator("#conversation")).to_contain_text("stops extending the previous turn at token 14")
    assert [text[:2] for text in page.locator("#conversation mark").all_text_contents()] == ["01", "02"]
    assert page.text_content(".history .call .id") == call_id
    page.click(":text('Show in the prompt')")
    expect(page.locator(".prompt[aria-selected=true]")).to_have_text("02")
    page.reload()
    page.click("#conversation :text('previous') >> nth=0")
    expect(page.locator("#choices .call .id")).to_have_text(call_id)


def test_a_long_list_whose_words_stay_text(show, tmp_path, monkeypatch):
    trace = json.loads(min(GRANITE_TRACES.iterdir()).read_text())
    trace["server"]["model"] = trace["generation"]["choices"][0]["events"][0]["name"] = MARKUP
    trace["faults"] = [{"kind": MARKUP, "problem": MARKUP, "tool": MARKUP}]
    for number in range(210):
        (tmp_path / f"<img src=x>{number}.trace.json").write_text(json.dumps(trace))
    monkeypatch.setattr(folder_page, "MOST_BYTES", 0)
    page = show(tmp_path)
    assert page.locator("tbody tr").count() == 200
    page.click("#more")
    page.select_option("[name=tool]", MARKUP)
    assert page.locator("tbody tr").first.text_content().count(MARKUP) == 4
    page.locator("tbody a").first.click()
    expect(page.locator("#outcome")).to_contain_text(
        f"no room for this trace. To open it alone: descant replay {tmp_path}"
    )
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)
