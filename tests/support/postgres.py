"""A throwaway PostgreSQL cluster on a free loopback port."""

import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PASSWORD = "throwaway-password"
# PostgreSQL refuses to run as root.
_SERVER_USER = "postgres" if os.geteuid() == 0 else None


def _binaries() -> Path:
    """Debian keeps the server's programs off PATH, in a folder per version."""
    if on_path := shutil.which("initdb"):
        return Path(on_path).resolve().parent
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    if not found:
        raise RuntimeError("initdb is missing: run apt-get install postgresql")
    return found[-1].parent


class Cluster:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._data = folder / "data"
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]

    def url(self, database: str = "postgres") -> str:
        return f"postgresql://descant:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_database(self) -> str:
        """The URL of a new, empty database."""
        name = f"test_{uuid.uuid4().hex}"
        self.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def execute(self, statement: str) -> None:
        import psycopg

        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(statement)

    def create(self) -> None:
        password_file = self.folder / "password"
        password_file.write_text(PASSWORD)
        if _SERVER_USER:
            shutil.chown(self.folder, _SERVER_USER)
            shutil.chown(password_file, _SERVER_USER)
        options = ["--username=descant", f"--pwfile={password_file}", "--auth=scram-sha-256"]
        self._run("initdb", *options, "--encoding=UTF8", "--locale=C", "--no-sync")

    def start(self) -> None:
        options = f"-c listen_addresses=127.0.0.1 -c port={self.port} -c unix_socket_directories=''"
        self._run("pg_ctl", "start", "--wait", f"--log={self.folder / 'log'}", "-o", options)

    def stop(self) -> None:
        """Stop as a crash would, with no checkpoint. `start` recovers the data."""
        if (self._data / "postmaster.pid").exists():
            self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def _run(self, program: str, *arguments: str) -> None:
        command = [_binaries() / program, f"--pgdata={self._data}", *arguments]
        result = subprocess.run(
            command, user=_SERVER_USER, cwd=self.folder, capture_output=True, text=True, timeout=120
        )
        if result.returncode:
            log = self.folder / "log"
            raise RuntimeError(f"{program} failed: {result.stderr}{log.read_text() if log.exists() else ''}")


@contextmanager
def postgres_cluster() -> Iterator[Cluster]:
    # Not pytest's tmp_path, which the server's user may not enter.
    with tempfile.TemporaryDirectory(prefix="descant-postgres-") as folder:
        cluster = Cluster(Path(folder))
        cluster.create()
        try:
            cluster.start()
            yield cluster
        finally:
            cluster.stop()
