"""The AI SDK's loop runs in Node, and calls back here for the tool."""

import json
import subprocess
from pathlib import Path

from tests.clients.drivers.sdks import MODEL
from tests.clients.stage import QUESTION


class AISDKError(Exception):
    pass


def run(variant, url, tool, *, stream):
    job = {"variant": variant, "url": url, "model": MODEL, "prompt": QUESTION, "stream": stream}
    job |= {"name": tool.__name__, "description": tool.__doc__}
    command = ["timeout", "60", "node", Path(__file__).with_suffix(".mjs"), json.dumps(job)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as node:
        for line in node.stdout:
            match json.loads(line):
                case {"call": arguments}:
                    print(json.dumps(tool(**arguments)), file=node.stdin, flush=True)
                case {"answer": answer}:
                    return answer
                case {"error": message}:
                    raise AISDKError(message)
    raise AssertionError(f"Node ended with status {node.returncode} and no outcome")
