"""Where a command's log goes."""

import logging


def log_to_stderr(level: str) -> None:
    """Messages get a time and a level. The request log is bare, so that each of its lines is JSON."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.ERROR)
    logging.getLogger("descant").setLevel(level.upper())
    requests = logging.getLogger("descant.requests")
    requests.handlers, requests.propagate = [logging.StreamHandler()], False
