import pytest
import sqlalchemy as sa

from tests.store.helpers import EMPTY, OWNER, BlockingStore, connect, message, noise, response, row_counts

TURNS = 100
TEXT_BYTES = 300
ECHOED = {"tools": [noise("tools", 40_000)], "instructions": noise("instructions", 20_000)}


def bytes_used(location):
    with connect(location) as connection:
        if connection.dialect.name == "sqlite":
            return connection.scalar(sa.text("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"))
        return sum(connection.scalar(sa.select(sa.func.pg_total_relation_size(name))) for name in EMPTY)


@pytest.mark.parametrize("resend", [False, True], ids=["previous_response_id", "whole history"])
def test_storage_grows_linearly(store, location, resend):
    history, sizes = [], [bytes_used(location)]
    for turn in range(2 * TURNS):
        question, answer = (message(f"{side}{turn}", noise(f"{side}{turn}", TEXT_BYTES)) for side in "qa")
        saved = response(str(turn), output=[answer], **ECHOED)
        if resend:
            store.save(OWNER, saved, [*history, question], None)
        else:
            store.save(OWNER, saved, [question], str(turn - 1) if turn else None)
        history += [question, answer]
        if (turn + 1) % TURNS == 0:
            sizes.append(bytes_used(location))
    assert store.history(OWNER, saved["id"]) == history
    assert row_counts(location)["descant_entries"] == len(history)
    assert sizes[2] - sizes[1] < 1.2 * (sizes[1] - sizes[0])
    assert sizes[2] - sizes[1] < TURNS * 4000


def test_content_is_shared_between_ids(store, location):
    for turn in range(10):
        store.save(OWNER, response(str(turn), output=[]), [message(f"id{turn}", "the same text")], None)
    assert row_counts(location)["descant_contents"] == 1


def test_deleted_text_leaves_the_sqlite_files(tmp_path):
    store = BlockingStore(str(tmp_path / "responses.db"))
    store.save(OWNER, response("a", instructions="a secret " * 2000), [message("in", "a secret")], None)
    store.delete(OWNER, "a")
    store.close()
    assert b"a secret" not in b"".join(path.read_bytes() for path in tmp_path.iterdir())
