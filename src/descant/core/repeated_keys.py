"""JSON that gives one key two values. Most readers keep the last without a word, and some the first."""

import json
from typing import Any


class _ConflictError(Exception):
    pass


class _RepeatError(Exception):
    pass


def _without_conflict(members: list[tuple[str, Any]]) -> dict[str, Any]:
    last_values = dict(members)
    if len(last_values) < len(members):
        for key, value in members:
            if value != last_values[key]:
                raise _ConflictError(key)
    return last_values


def _note_repeat(members: list[tuple[str, Any]]) -> None:
    if len(members) > 1 and len(dict(members)) < len(members):
        raise _RepeatError


# This one keeps no object and no number, so a long text without a repeated key takes little memory.
_REPEAT_FINDER = json.JSONDecoder(object_pairs_hook=_note_repeat, parse_int=len, parse_float=len)
# Numbers stay text, since Python refuses very long integers, and takes 1 for true.
_DECODER = json.JSONDecoder(object_pairs_hook=_without_conflict, parse_int=str.encode, parse_float=str.encode)


def key_with_two_values(json_text: str) -> str | None:
    try:
        _REPEAT_FINDER.decode(json_text)
    except _RepeatError:
        return _first_conflict(json_text)
    except (ValueError, RecursionError):
        return None
    return None


def _first_conflict(json_text: str) -> str | None:
    try:
        _DECODER.decode(json_text)
    except _ConflictError as conflict:
        return str(conflict)
    except (ValueError, RecursionError):
        return None
    return None
