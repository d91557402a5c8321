"""An encoder writes the same events in any framing."""

import json
import re

import pytest

from descant import Parser
from descant.api import READERS, Options
from descant.api.framing import SSE
from descant.api.wire import encode
from descant.errors import EngineError
from tests.support.server import APIS, Answer, request_for
from tests.support.turns import hermes_call, thought


class Lines:
    def named(self, event):
        return encode(event) + b"\n"

    unnamed = named

    def keep_alive(self):
        return b""

    done = keep_alive


def written(api, framing, fails):
    encoder = READERS[api](request_for(api, stream=True), Options(framing=framing)).encoder
    parser = Parser("hermes")
    events = parser.feed(thought("Hm.") + "100%\n\nsure" + hermes_call()) + parser.finish()
    frames = encoder.start([0] * 5) + encoder.heartbeat() + encoder.feed(0, events)
    return frames + (encoder.fail(EngineError("gone")) if fails else encoder.end())


def without_what_is_random(events):
    return re.sub(r'"(\w*id|\w+_at|created|signature|encrypted_content)": [^,}]+', "", json.dumps(events))


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("api", APIS)
def test_the_events_do_not_depend_on_the_framing(api, fails):
    as_lines = [json.loads(line) for line in written(api, Lines(), fails).splitlines()]
    as_sse = Answer(200, {}, written(api, SSE, fails)).events
    assert len(as_lines) > 5
    assert without_what_is_random(as_lines) == without_what_is_random(as_sse)
