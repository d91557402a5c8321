"""Documents for a model to answer from, where its template has no place for them."""

import json
from collections.abc import Sequence

from descant.core.conversation import JsonObject


def describe_documents(documents: Sequence[JsonObject]) -> str:
    lines = [json.dumps(document, ensure_ascii=False) for document in documents]
    return "\n".join(["Use these documents in your answer:", *lines])
