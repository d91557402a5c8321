"""The `descant` command, run in this process. An exception that would show as a traceback fails the test."""

import io
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple
from unittest import mock

import pytest

from descant.cli import main


class Result(NamedTuple):
    status: int
    out: str
    err: str


def descant(*arguments, stdin=""):
    given, out, err = (
        io.TextIOWrapper(io.BytesIO(data), "utf-8", write_through=True) for data in (stdin.encode(), b"", b"")
    )
    with (
        mock.patch.multiple("sys", argv=["descant", *map(str, arguments)], stdin=given),
        redirect_stdout(out),
        redirect_stderr(err),
        pytest.raises(SystemExit) as ended,
    ):
        main()
    return Result(ended.value.code or 0, out.buffer.getvalue().decode(), err.buffer.getvalue().decode())
