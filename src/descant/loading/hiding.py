"""Makes the copy of a tokenizer in which no text can become a control token."""

from collections.abc import Iterator
from typing import Any

import msgspec

from descant.core.conversation import JsonObject
from descant.loading.vocabulary_spec import added_token, is_control


def hide_controls(spec: JsonObject, secret: str) -> JsonObject:
    """Return the same tokenizer with the same ids, except that only who knows `secret` can spell a control token."""
    names = {}
    added = []
    for token in spec["added_tokens"]:
        if is_control(token):
            name = f"{secret}{token['id']}."
            names[token["content"]] = name
            added.append(added_token(name, token["id"]))
        else:
            added.append(token)

    model = dict(spec["model"])
    if isinstance(model["vocab"], dict):
        model["vocab"] = {names.get(piece, piece): token_id for piece, token_id in model["vocab"].items()}
    else:
        model["vocab"] = [[names.get(piece, piece), score] for piece, score in model["vocab"]]
    if model.get("unk_token") in names:
        model["unk_token"] = names[model["unk_token"]]
    if "merges" in model:
        merges = _as_lines(list(_merges_without(model["merges"], names)))
        # Encoded at once. Any lasting object that was made among these strings would keep a megabyte of their room.
        model["merges"] = msgspec.Raw(msgspec.json.encode(merges))
    return spec | {"added_tokens": added, "model": model, "post_processor": None}


def _merges_without(merges: list[Any], controls: dict[str, str]) -> Iterator[tuple[str, str]]:
    for merge in merges:
        if isinstance(merge, str):  # older files write a pair as one string
            merge = merge.split(" ")
        left, right = merge
        if left not in controls and right not in controls and left + right not in controls:
            yield left, right


def _as_lines(merges: list[tuple[str, str]]) -> list[str] | list[tuple[str, str]]:
    """Write each pair as one string, if all can be. tokenizers 1.0 then keeps a fifth less memory."""
    lines = [f"{left} {right}" for left, right in merges]
    for line in lines:
        if line.count(" ") != 1 or line.startswith("#version"):  # 0.23 skips the latter, as the head of a file
            return merges
    return lines
