"""The parts of the fault tests that need a process of their own: python -m tests.store.processes NAME ARGUMENT..."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from descant.errors import StoreError
from tests.store.helpers import OWNER, BlockingStore, message, noise, response, save_chain
from tests.support.postgres import postgres_cluster


def start_running(location, lease_interval):
    store = BlockingStore(location, lease_interval=float(lease_interval))
    store.save(OWNER, response("running", "in_progress"), [message("in")], None)
    store.append_events(OWNER, "running", 0, [b"0"])
    return store


def write_until_killed(location):
    """Prints each turn once it is saved. Its leases would last for minutes."""
    store = start_running(location, lease_interval=60)
    for turn in range(5000):
        store.save(OWNER, response(str(turn)), [message(f"{turn}-in")], str(turn - 1) if turn else None)
        print(turn, flush=True)


def finish_when_told(location):
    store = start_running(location, lease_interval=0.1)
    print("running", flush=True)
    sys.stdin.readline()
    assert store.append_events(OWNER, "running", 1, [b"1"]) is True
    with pytest.raises(StoreError, match="reported as failed"):
        store.finish(OWNER, response("running"), 2, [b"2"])


def fill_a_disk(backend):
    """Must run in a mount namespace of its own."""
    with tempfile.TemporaryDirectory() as disk:
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", disk], check=True)
        try:
            if backend == "sqlite":
                survive_a_full_disk(f"{disk}/responses.db", Path(disk), "disk is full")
            else:
                with postgres_cluster() as cluster:
                    shutil.chown(disk, cluster.folder.owner())
                    cluster.execute(f"CREATE TABLESPACE small LOCATION '{disk}'")
                    cluster.execute("CREATE DATABASE small TABLESPACE small")
                    survive_a_full_disk(cluster.url("small"), Path(disk), "No space left on device")
        finally:
            subprocess.run(["umount", "--lazy", disk], check=True)


def survive_a_full_disk(location, disk, complaint):
    store = start_running(location, lease_interval=60)
    # A store tries to finish for two leases, so this one soon gives up.
    impatient = BlockingStore(location, lease_interval=0.01)
    save_chain(store, "a")
    large = response("b", instructions=noise(0, 500_000))
    filler = disk / "filler"
    with pytest.raises(OSError, match="No space"):
        filler.write_bytes(bytes(17 * 2**20))

    with pytest.raises(StoreError, match=complaint):
        store.save(OWNER, large, [message("b-in")], "a")
    with pytest.raises(StoreError, match=complaint):
        impatient.finish(OWNER, response("running"), 1, [noise(1, 500_000).encode()])
    assert store.get(OWNER, "a") == response("a")
    assert store.get(OWNER, "b") is None
    assert store.read_events(OWNER, "running", -1) == ([b"0"], False)

    filler.unlink()
    store.save(OWNER, large, [message("b-in")], "a")
    assert store.get(OWNER, "b") == large
    store.close()
    impatient.close()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
