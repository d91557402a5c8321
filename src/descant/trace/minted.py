"""The ids, times and seals that a reply is given as it is written. A replay makes new ones, and must not show those."""

import re
from collections.abc import Callable, Iterator, Mapping
from itertools import zip_longest

from descant.core.conversation import JsonObject
from descant.trace import layout

NOT_RECORDED = "(not recorded)"

_MINTED = re.compile(r'"(?:created|created_at|completed_at)":\d+|"[\w.=-]{24,}"')


def minted_in(reply: JsonObject) -> layout.Minted:
    """Find them in a whole reply of any API."""
    items = []
    for item in reply.get("output") or reply.get("content") or ():
        seal = item.get("encrypted_content") or item.get("signature") or ""
        items.append(layout.MintedItem(item["type"], item.get("id", ""), seal))
    created = reply.get("created") or reply.get("created_at")
    return layout.Minted(reply["id"], created, reply.get("completed_at"), items)


def restorer(new: layout.Minted, real: layout.Minted | None, call_ids: Mapping[str, str]) -> Callable[[str], str]:
    """Make a function that puts the real values in a replay's JSON. `call_ids` leads from new ids to real ones."""
    real = real or layout.Minted("")
    strings = dict(_string_pairs(new, real)) | dict(call_ids)
    swaps = {f'"{old}"': f'"{_fit_for_json(value)}"' for old, value in strings.items() if old}
    unknown = f'"{NOT_RECORDED}"'
    for key in ("created", "created_at"):
        swaps[f'"{key}":{new.created}'] = f'"{key}":{real.created or unknown}'
    swaps[f'"completed_at":{new.completed}'] = f'"completed_at":{real.completed or unknown}'
    return lambda json: _MINTED.sub(lambda found: swaps.get(found[0], found[0]), json)


def _string_pairs(new: layout.Minted, real: layout.Minted) -> Iterator[tuple[str, str]]:
    yield new.id, real.id
    for item, recorded in zip_longest(new.items, real.items[: len(new.items)]):
        if recorded is None or recorded.type != item.type:
            recorded = layout.MintedItem(item.type)
        yield item.id, recorded.id
        yield item.seal, recorded.seal


def _fit_for_json(value: str) -> str:
    """A trace may come from anyone, and no value that Descant makes needs an escape."""
    return value if re.fullmatch(r"[\w.=-]+", value) else NOT_RECORDED
