"""Small responses, and a blocking view of a store whose event loop keeps running between calls."""

import asyncio
import random
import threading
import time
from contextlib import contextmanager

import sqlalchemy as sa

from descant.store import open_store, schema
from descant.store.location import database_at

OWNER = "alice"
EMPTY = {name: 0 for name in schema.metadata.tables if name != schema.version.name}


def message(item_id, text=None):
    return {"type": "message", "id": item_id, "content": text or f"text of {item_id}"}


def response(response_id, status="completed", **fields):
    output = [message(f"{response_id}-out")] if status == "completed" else []
    return {"id": response_id, "status": status, "output": output, "error": None, **fields}


def noise(seed, size):
    """Text that a database cannot compress much."""
    return random.Random(seed).randbytes(size // 2).hex()


def ids(items):
    return [item["id"] for item in items]


def save_chain(store, *names, owner=OWNER):
    for previous, name in zip((None, *names), names, strict=False):
        store.save(owner, response(name), [message(f"{name}-in")], previous)


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)


@contextmanager
def connect(location):
    engine = database_at(location).engine
    try:
        with engine.begin() as connection:
            yield connection
    finally:
        engine.dispose()


def row_counts(location):
    with connect(location) as connection:
        return {name: connection.scalar(sa.text(f"SELECT count(*) FROM {name}")) for name in EMPTY}


class _Blocking:
    def __init__(self, target, wait):
        self._target, self._wait = target, wait

    def __getattr__(self, name):
        return lambda *arguments: self._wait(getattr(self._target, name)(*arguments))


class BlockingStore:
    def __init__(self, location, **options):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        try:
            self._store = self._wait(open_store(location, **options))
        except BaseException:
            self._stop()
            raise

    def __getattr__(self, name):
        return getattr(_Blocking(self._store, self._wait), name)

    def conversation(self, owner, conversation_id):
        return _Blocking(self._store.conversation(owner, conversation_id), self._wait)

    def close(self):
        if not self._loop.is_closed():
            self._wait(self._store.close())
            self._stop()

    def _wait(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def _stop(self):
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
