"""What the terminal and the page both say."""

from descant.trace import layout
from descant.trace.rerun import Rerun


def block_title(block: layout.Block) -> str:
    if block.kind == "call":
        title = f"call {block.name}: {block.status}"
        if block.repairs:
            title += f" ({', '.join(block.repairs)})"
        return title
    if block.status == "ok":
        return block.kind
    return f"{block.kind}: {block.status}"


def error_title(error: layout.Error | None) -> str:
    if error is None:
        return "none"
    return f"{error.status} {error.code}: {error.message}"


def finish_title(reply: layout.Reply | None) -> str:
    if reply is None:
        return "none"
    return reply.finish_reason


def facts(trace: layout.Trace, rerun: Rerun | None) -> dict[str, str]:
    server = trace.server
    known = {
        "request": f"{trace.id} on {trace.request.api}",
        "recorded": f"{trace.time} in {trace.seconds:g} s by Descant {server.version}",
        "model": f"{server.model} on {server.engine}",
    }
    if rerun is None:
        return known
    steps = [moment.step for each in rerun.turns for moment in each.moments]
    sizes = [len(step.batch.ids) for step in steps if step.batch.ids]
    batches = f"{len(sizes):,} batches"
    if len(sizes) == 1:
        batches = "1 batch"
    tokens = f"{len(rerun.recorded.prompt_ids):,} in the prompt, {sum(sizes):,} out in {batches}"
    return known | {"format": rerun.format.name, "tokens": tokens}


def left_out(request: layout.Request) -> dict[str, str]:
    """Name what the request held that did not reach the model."""
    names = {"Ignored fields": request.ignored, "Skipped tools": request.skipped_tools}
    return {title: ", ".join(found) for title, found in names.items() if found}


def verdict(rerun: Rerun | None, differences: int) -> str:
    if rerun is None:
        return "The request was refused before it reached the engine, so there are no tokens to replay."
    if not differences:
        return "The replay is the same as the recording."
    if differences == 1:
        return "The replay differs from the recording in 1 place."
    return f"The replay differs from the recording in {differences} places."
