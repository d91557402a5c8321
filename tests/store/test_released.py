"""Stores that released servers wrote. Never change the files in `released`: every later version must open them.

Each holds a dump of the database (by sqlite3's iterdump, or pg_dump) after a call and a background turn, and what that
release answered when they were read.
"""

import json
from pathlib import Path

import pytest

from descant.store import schema
from tests.server.support import HELLO, small_site
from tests.store.helpers import connect


@pytest.mark.parametrize("release", ["68beda4", "ba8a337"])
def test_a_released_store_opens_whole_and_gains_conversations(release, location):
    with connect(location) as connection:
        dump = Path(__file__).with_name("released") / f"{release}-{connection.dialect.name}.json"
        written = json.loads(dump.read_text(encoding="utf-8"))
        for statement in written["statements"]:
            connection.exec_driver_sql(statement)
        assert connection.scalar(schema.version.select()) == 1

    with small_site(store=location, retention_days=0) as site:
        assert {path: site.send("GET", path).body.decode() for path in written["answers"]} == written["answers"]
        site.openai.responses.create(model="m", input="And now?", previous_response_id=written["last"])
        assert all(text in site.prompts[0] for text in ("Grüße aus Oslo?", "sleet", "Yes.", "And now?"))
        conversation = site.openai.conversations.create()
        site.openai.responses.create(model="m", input="Hi", conversation=conversation.id)
        assert [item.content[0].text for item in site.openai.conversations.items.list(conversation.id)] == [HELLO, "Hi"]
    with connect(location) as connection:
        assert connection.scalar(schema.version.select()) == 2
