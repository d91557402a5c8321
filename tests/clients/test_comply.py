"""llm-comply, a conformance suite that others wrote. docs/clients.md explains each failure that is expected here."""

import json
import subprocess

import pytest

pytestmark = pytest.mark.clients

# It skips its reasoning tests unless the model has a name like these.
SUITES = {
    "chat": ["--format=openai-chat", "--model=gpt-5"],
    "responses": ["--format=open-responses", "--model=gpt-5"],
    "messages": [
        *("--format=anthropic", "--model=claude-opus"),
        *("--auth-header=x-api-key", "--no-bearer", "--header=anthropic-version:2023-06-01"),
    ],
}


def comply(stage, api):
    """Each test's result by its id. The model always reasons, and calls the suite's one tool when it is offered."""

    def script(request):
        offered = "get_weather" in stage.site.model.tokens.decode(request.prompt_ids)
        return stage.calling("get_weather", {"location": "San Francisco"}) if offered else stage.answering()

    stage.improvise(script)
    command = ["llm-comply", "--json", f"--base-url={stage.url}/v1", "--api-key=none", *SUITES[api]]
    ended = subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=120)
    return {result["id"]: result for result in json.loads(ended.stdout)["results"]}


@pytest.mark.parametrize("api", SUITES)
def test_explore(stages, api):
    for s in [stages()] + [stages(reasoning_events="open-responses")] * (api == "responses"):
        for k, r in comply(s, api).items():
            print(k, r["status"], sorted(set(e[:250] for e in r.get("errors", ()))), r.get("warnings"))
