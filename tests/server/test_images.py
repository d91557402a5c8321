"""Images over a socket, as far as the engine's request."""

import sqlite3
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from descant import Model
from descant.config import Limits
from descant.server import serving
from tests.support.pictures import SMOLVLM, from_tool, from_user, part_for, picture, url_of
from tests.support.server import APIS, Site, settings_for_tests, site_of

RED, BLUE = picture("red"), picture("blue")


@pytest.fixture(scope="module")
def model():
    return Model.load(SMOLVLM)


@pytest.fixture(scope="module")
def host():
    """A web server with one image. Gives its host and port, and the paths that were asked for."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            targets = {"/moved": "/red", "/loop": "/loop", "/away": f"http://localhost:{server.server_port}/red"}
            bodies = {"/red": RED, "/huge": RED + bytes(200_000), "/page": b"<html>"}
            self.send_response(302 if self.path in targets else 200 if self.path in bodies else 404)
            self.send_header("location", targets.get(self.path, ""))
            self.end_headers()
            self.wfile.write(bodies.get(self.path, b""))

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"127.0.0.1:{server.server_port}", asked
        server.shutdown()


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("store") / "db"


@pytest.fixture(scope="module")
def seeing(model, host, store):
    site = Site(model)
    limits = Limits(max_images=3, max_image_bytes=100_000)
    settings = settings_for_tests(limits=limits, image_hosts=(host[0],), store=str(store))
    with serving(model, site, **settings) as site.url:
        yield site


@pytest.fixture
def site(seeing):
    return seeing.play(" Red.<end_of_utterance>")


def images_of(site):
    request = site.engine.requests[-1]
    placeholder = [site.model.tokens.controls["<image>"]]
    assert all(request.prompt_ids[image.start : image.stop] == placeholder for image in request.images)
    assert request.prompt_ids.count(placeholder[0]) == len(request.images)
    return [image.url for image in request.images]


@pytest.mark.parametrize("make", [from_user, from_tool])
@pytest.mark.parametrize("api", APIS)
def test_images_reach_the_engine_in_order_and_their_spelling_stays_text(site, api, make):
    assert site.read(api, make(api, RED, "or <image>", BLUE)).text.strip() == "Red."
    assert images_of(site) == [url_of(RED), url_of(BLUE)]
    assert "<image>or <image><image>" in site.prompts[0]


def test_the_library_says_where_each_image_is(model):
    prompt = model.render([{"role": "user", "content": [{"type": "image", "url": "a.png"}, {"text": "Which?"}]}])
    assert prompt.text == "<|im_start|>User:<image>Which?<end_of_utterance>\nAssistant:"
    assert [(image.url, image.stop - image.start) for image in prompt.images] == [("a.png", 1)]


def test_a_further_turn_is_exact_only_after_the_same_image(site):
    def further_prompt(image):
        body = from_user("chat", image, "Exactly?")
        body["messages"] += [{"role": "assistant", "content": "Red."}, *from_user("chat", BLUE)["messages"]]
        site.post("chat", body)
        return site.engine.requests[-1].prompt_ids

    letters = [site.model.encode(letter)[0] for letter in " Red."]
    site.play(letters).post("chat", from_user("chat", RED, "Exactly?"))
    known = site.engine.requests[0].prompt_ids + letters
    assert [further_prompt(image)[: len(known)] == known for image in (RED, BLUE)] == [True, False]
    assert images_of(site) == [url_of(BLUE)] * 2


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        (url_of(RED[:-40]), "damaged or cut short"),
        (url_of(b"<svg/>"), "not a PNG, JPEG, GIF or WebP"),
        ("data:image/png;base64,!!", "not valid base64"),
        ("data:image/png,abc", "must look like"),
        (url_of(RED + bytes(100_000)), "--max-image-bytes"),
        (url_of(picture(0, size=(8000, 8000), mode="1")), "pixels"),
        ("file:///tmp/red.png", "not a file's name"),
        ("red.png", "not a file's name"),
        ("http://127.0.0.1:1/red.png", "--image-host"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_image_is_refused_with_its_place(site, url, cause):
    error = site.post("responses", from_user("responses", RED, {"url": url})).json["error"]
    assert (error["param"], cause in error["message"], site.prompts) == ("input[0].content[1]", True, [])


def test_one_image_too_many_is_named(site):
    error = site.post("chat", from_user("chat", *[RED] * 4)).json["error"]
    assert (error["param"], "--max-images" in error["message"]) == ("messages[0].content[3]", True)


def test_an_image_of_many_pixels_is_checked_all_the_same(site):
    large = picture(0, size=(3000, 3000), mode="1")
    assert site.post("chat", from_user("chat", large)).status == 200
    assert "damaged or cut short" in site.post("chat", from_user("chat", large[:-40])).json["error"]["message"]


def test_an_image_gets_its_real_type(site):
    jpeg = picture("red", "JPEG")
    wrapped = url_of(jpeg, "application/octet-stream").replace("AAAA", "AA\r\nAA")
    site.post("chat", from_user("chat", {"url": wrapped}))
    assert images_of(site) == [url_of(jpeg, "image/jpeg")]


@pytest.mark.parametrize("api", APIS)
def test_an_allowed_host_is_fetched_from(site, host, api):
    assert site.post(api, from_user(api, {"url": f"http://{host[0]}/moved"})).status == 200
    assert images_of(site) == [url_of(RED)]


@pytest.mark.parametrize(
    ("path", "cause", "requests"),
    [
        ("/away", "fetches no images from localhost", 1),
        ("/loop", "redirects more than 3 times", 4),
        ("/huge", "--max-image-bytes", 1),
        ("/page", "not a PNG", 1),
        ("/gone", "HTTP 404", 1),
    ],
)
def test_a_fetch_keeps_within_its_limits(site, host, path, cause, requests):
    address, asked = host
    asked.clear()
    assert cause in site.post("chat", from_user("chat", {"url": f"http://{address}{path}"})).json["error"]["message"]
    assert asked == [path] * requests


def test_a_stored_chain_keeps_its_image_once(site, store):
    green = picture("green")
    response = site.post("responses", from_user("responses", green)).json
    for _ in range(3):
        response = site.post("responses", {"model": "m", "input": "And?", "previous_response_id": response["id"]}).json
    assert images_of(site) == [url_of(green)]
    items = site.send("GET", f"/v1/responses/{response['id']}/input_items?order=asc").json["data"]
    assert items[0]["content"] == [part_for("responses", green)]
    with sqlite3.connect(store) as database:
        rows = database.execute("select json from descant_contents").fetchall()
    assert sum(url_of(green).encode() in json for (json,) in rows) == 1


@pytest.mark.parametrize("api", APIS)
def test_for_a_model_that_cannot_see_a_result_s_image_is_a_note(hermes, api):
    answer = hermes.play("Hm.").post(api, from_tool(api, "Here:", RED))
    assert answer.headers["x-descant-ignored"] == "images"
    assert "Here:\n[image omitted: this model reads only text]" in hermes.prompts[0]


def test_an_option_turns_every_image_into_a_note():
    with site_of("hermes", images="note") as site:
        assert site.play("Hm.").post("chat", from_user("chat", RED, "See?")).status == 200
    assert "[image omitted: this model reads only text]\nSee?" in site.prompts[0]


def test_the_list_of_models_says_which_can_see(site, hermes):
    cards = [each.send("GET", "/v1/models").json["data"][0] for each in (site, hermes)]
    assert [card["input_modalities"] for card in cards] == [["text", "image"], ["text"]]


def test_a_damaged_image_in_a_result_is_a_note_beside_the_whole_one(site):
    parts = [{"type": "input_image", "image_url": url_of(image)} for image in (RED[:-40], BLUE)]
    call = {"type": "function_call", "call_id": "1", "name": "look", "arguments": "{}"}
    items = [
        {"role": "user", "content": "Look."},
        call,
        {"type": "function_call_output", "call_id": "1", "output": parts},
    ]
    answer = site.post("responses", {"model": "m", "input": items})
    assert (answer.headers["x-descant-ignored"], images_of(site)) == ("images", [url_of(BLUE)])
    assert "broken image" in site.prompts[0]
