"""The `descant` command, and the one place where an error becomes a message."""

import os
import sys

from descant.errors import DescantError


def main() -> None:
    if os.environ.get("DESCANT_PORT", "").startswith("tcp://"):  # Kubernetes sets it for a Service named descant
        del os.environ["DESCANT_PORT"]
    try:
        from descant.cli.app import app  # in here, so that Ctrl-C during the imports is quiet too

        app(prog_name="descant")
    except DescantError as error:
        print(f"descant: {error}", file=sys.stderr)
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)
