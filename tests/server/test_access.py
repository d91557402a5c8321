import select
import socket

import pytest

from descant.engines import EngineOptions, ReplayEngine
from descant.errors import SetupError
from descant.server import Limits, Policy, Settings, serving
from descant.server.routes import ROUTES
from tests.server.outsized import PLACES, asking, holding
from tests.server.pipeline import model_in
from tests.server.support import HELLO, failure_in, fake_engine, front_of, metrics_of, small_site
from tests.support.fake_engines import FAULTS
from tests.support.server import APIS, PATHS, Client, request_for, wait_for

ALICE, BOB, ENGINE_KEY, PRIVATE = "key-of-alice", "key-of-bob", "key-of-the-engine", "wombat"
EVERY_ROUTE = [
    (method, route.replace("{id}", "resp_1").replace("{name:path}", "m"))
    for route, endpoints in ROUTES.items()
    for method in endpoints
    if route != "/health"
]


@pytest.fixture(scope="module")
def keyed(tmp_path_factory):
    settings = {"api_keys": (ALICE, BOB), "store": str(tmp_path_factory.mktemp("store") / "db")}
    options = EngineOptions(api_key=ENGINE_KEY, first_token_timeout=5, token_timeout=5)
    with front_of(fake_engine(api_key=ENGINE_KEY), options=options, **settings) as front:
        front.key = ALICE
        yield front


@pytest.mark.parametrize("key", ["", "wrong", ALICE[:-1], ALICE + "x", ALICE.upper(), "ü", ENGINE_KEY])
def test_every_route_but_health_needs_a_key(keyed, key):
    stranger = Client(keyed.url, key)
    for method, path in [*EVERY_ROUTE, ("GET", "/unknown"), ("GET", "/health/../metrics")]:
        answer = stranger.send(method, path, headers={"x-api-key": key})
        assert (answer.status, answer.headers["www-authenticate"]) == (401, "Bearer"), path
    assert stranger.send("GET", "/health").status == 200


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize(
    "headers", [{"authorization": f"Bearer {BOB}"}, {"authorization": f"bearer  {ALICE}"}, {"x-api-key": BOB}]
)
def test_either_key_works_in_either_header(keyed, api, headers):
    stranger = Client(keyed.url, "wrong")
    assert "API key" in failure_in(api, stranger.post(api, request_for(api)))
    assert stranger.post(api, request_for(api), headers).status == 200


def test_one_key_cannot_reach_the_responses_of_another(keyed):
    created = keyed.post("responses", request_for("responses", background=True)).json
    path, bob = f"/v1/responses/{created['id']}", Client(keyed.url, BOB)
    [item] = wait_for(lambda: keyed.send("GET", path).json["output"])
    for method, rest in [
        ("GET", ""),
        ("GET", "?stream=true"),
        ("GET", "/input_items"),
        ("POST", "/cancel"),
        ("DELETE", ""),
    ]:
        assert bob.send(method, path + rest).status == 404
    for link in ({"previous_response_id": created["id"]}, {"input": [{"type": "item_reference", "id": item["id"]}]}):
        assert "is stored" in failure_in("responses", bob.post("responses", request_for("responses") | link))
        assert keyed.post("responses", request_for("responses") | link).status == 200


def test_one_key_cannot_reach_the_remembered_turns_of_another(keyed):
    def hits_after(client, body):
        client.read("chat", body)
        wait_for(lambda: not metrics_of(keyed)("requests_running"))
        return metrics_of(keyed)("history_lookups_total", result="hit")

    first = request_for("chat", "Whose turn?")
    later = [{"role": "assistant", "content": HELLO}, {"role": "user", "content": "More."}]
    second = first | {"messages": first["messages"] + later}
    before = hits_after(keyed, first)
    assert hits_after(Client(keyed.url, BOB), second) == before
    assert hits_after(keyed, second) == before + 1


@pytest.mark.parametrize(
    ("headers", "option"),
    [
        ({"origin": "https://page.example"}, "--cors-origin"),
        ({"origin": "null"}, "--cors-origin"),
        ({"origin": "http://localhost:3000"}, "--cors-origin"),
        ({"host": "page.example:8000"}, "--allowed-host"),
        ({"host": "localhost.page.example"}, "--allowed-host"),
        ({"host": "127.0.0.1.page.example"}, "--allowed-host"),
        ({"host": "[::1"}, "--allowed-host"),
    ],
)
def test_without_a_key_a_web_page_is_refused(site, headers, option):
    for method, path in [*EVERY_ROUTE, ("OPTIONS", PATHS["chat"])]:
        answer = site.send(method, path, headers=headers)
        assert answer.status == 403
        assert method == "HEAD" or option in answer.json["error"]["message"]
        assert "access-control-allow-origin" not in answer.headers


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:8000", "127.0.0.1:1", "[::1]:8000"])
def test_local_names_are_answered(site, host):
    assert site.send("GET", "/v1/models", headers={"host": host}).status == 200


def test_cors_and_further_names_are_opt_in():
    page, asks = (
        "https://app.example",
        {"access-control-request-method": "POST", "access-control-request-headers": "x-api-key"},
    )
    with small_site(cors_origins=(page,), allowed_hosts=("Descant.example",)) as site:
        preflight = site.send("OPTIONS", PATHS["chat"], headers=asks | {"origin": page})
        assert (preflight.status, preflight.headers["access-control-allow-origin"]) == (200, page)
        answer = site.post("chat", request_for("chat", stream=True), {"origin": page, "host": "descant.example:80"})
        assert (answer.status, answer.headers["access-control-allow-origin"]) == (200, page)
        assert "x-request-id" in answer.headers["access-control-expose-headers"]
        other = {"origin": "https://other.example"}
        assert "access-control-allow-origin" not in site.send("OPTIONS", PATHS["chat"], headers=asks | other).headers
        assert site.post("chat", request_for("chat"), other).status == 403


def test_with_a_key_any_name_is_answered_but_no_page_can_read_the_reply(keyed):
    answer = keyed.send("GET", "/v1/models", headers={"host": "gateway.example", "origin": "https://page.example"})
    assert answer.status == 200
    assert "access-control-allow-origin" not in answer.headers


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "descant.example"])
def test_beyond_loopback_needs_a_key_or_the_flag(host):
    """Settings alone bind nothing."""
    with pytest.raises(SetupError, match="--allow-no-key"):
        Settings(host=host)
    assert Settings(host=host, api_keys=(ALICE,)).host == Settings(host=host, allow_no_key=True).host == host
    assert Settings().host == "127.0.0.1"


def test_an_empty_key_does_not_switch_keys_off():
    with pytest.raises(SetupError, match="--api-key"):
        Settings(api_keys=("",))


def test_the_engine_needs_its_own_key():
    with pytest.raises(SetupError, match="needs a key"), front_of(fake_engine(api_key=ENGINE_KEY)):
        pass


def test_no_prompt_output_or_key_is_logged(keyed, log):
    keyed.fake.play([f"{PRIVATE} {PRIVATE}"])
    answers = [keyed.send("GET", f"/v1/responses/{PRIVATE}?key={ALICE}"), keyed.send("GET", f"/{PRIVATE}")]
    for api in APIS:
        body = request_for(api, PRIVATE)
        for fault in {*FAULTS, "overflow"} - {"hangs", "hangs_after_headers", "stalls", "busy", "dies_after_headers"}:
            keyed.fake.fail(fault)
            answers.append(keyed.post(api, body))
            assert ENGINE_KEY.encode() not in answers[-1].body
        answers += [keyed.post(api, body), keyed.post(api, body | {"tool_choice": PRIVATE})]
        answers += [keyed.post(api, f'{{"{PRIVATE}'.encode()), Client(keyed.url, PRIVATE).post(api, body)]
    answers.append(keyed.post("chat", PLACES["answer"](holding({"const": PRIVATE}))))
    keyed.fake.play([HELLO])
    wait_for(lambda: all(log.line_of(answer.headers["x-request-id"]) for answer in answers))
    assert not [line for line in log.lines if any(secret in line for secret in (PRIVATE, ALICE, ENGINE_KEY))]


def test_a_bug_is_logged_without_what_it_quotes(site, log, monkeypatch):
    def broken(request):
        try:
            raise KeyError(site.model.tokens.decode(request.prompt_ids))
        except KeyError as error:
            raise ValueError(str(error)) from error

    monkeypatch.setattr(site.engine, "generate", broken)
    answer = site.post("chat", request_for("chat", PRIVATE))
    text = "\n".join(log.lines)
    assert answer.status == 500
    assert all(word in text for word in ("ValueError", "KeyError", "in broken"))
    assert PRIVATE not in text + answer.body.decode()


def test_no_url_in_a_request_is_fetched(keyed, tmp_path):
    secret = tmp_path / "schema.json"
    secret.write_text('{"type": "string"}')
    with socket.create_server(("127.0.0.1", 0)) as bait:
        url = f"http://127.0.0.1:{bait.getsockname()[1]}/"
        references = [
            holding({"$ref": url}),
            holding({"$ref": secret.as_uri()}),
            holding({"$ref": "a"}, **{"$id": url}),
        ]
        for schema in references:
            assert keyed.post("chat", PLACES["strict_tool"](schema)).status == 400
        for schema in [*references, holding({"$dynamicRef": url}), holding({}, **{"$schema": url})]:
            for place in PLACES.values():
                assert keyed.post("chat", place(schema)).status != 500
        image = {"type": "image", "source": {"type": "url", "url": url}}
        files = [{"type": "input_image", "image_url": url}, {"type": "input_file", "file_url": url}]
        hosted = {"tools": [{"type": "mcp", "server_label": "a", "server_url": url}]}
        for api, body, status in [
            ("chat", asking([{"type": "image_url", "image_url": {"url": url}}]), 400),
            ("messages", asking([image]), 400),
            ("messages", asking([{"type": "tool_result", "tool_use_id": "a", "content": [image]}]), 200),
            ("messages", asking(mcp_servers=[{"type": "url", "url": url}]), 400),
            ("responses", request_for("responses", [{"role": "user", "content": files}]), 400),
            ("responses", request_for("responses") | hosted, 200),
        ]:
            assert keyed.post(api, body).status == status
        assert select.select([bait], [], [], 0)[0] == []


@pytest.mark.parametrize(
    ("make", "field", "value"),
    [(Settings, "api_keys", "secret"), (Policy, "calls", "hole"), (Limits, "max_tools", "9")],
)
def test_a_setting_of_the_wrong_type_is_named(make, field, value):
    with pytest.raises(SetupError, match=f"^{field}: "):
        make(**{field: value})


def test_a_server_inside_a_program_writes_no_file(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    with serving(model_in("hermes"), ReplayEngine(["Hi."]), heartbeat=5) as url:
        assert Client(url).post("responses", request_for("responses")).json["store"] is False
    assert list(tmp_path.iterdir()) == []
