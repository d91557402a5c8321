"""The conversation of a coding agent, in the shape of Chat Completions."""

import argparse
import json
import random
from pathlib import Path

TOOLS = 40


class Agent:
    """A seeded coding session. Its tool results are lines of Python's own library."""

    def __init__(self, seed=0):
        self._random = random.Random(seed)
        self._lines = Path(argparse.__file__).read_text(encoding="utf-8").splitlines()
        self._words = sorted({word for line in self._lines for word in line.split() if word.isalpha()})
        self.tools = [self._tool(number) for number in range(TOOLS)]
        self.messages = [{"role": "system", "content": self.prose(800)}, {"role": "user", "content": self.prose(60)}]

    def prose(self, words):
        return " ".join(self._random.choices(self._words, k=words)) + "."

    def take_turn(self):
        call_id = f"call_{len(self.messages)}"
        arguments = {"path": f"src/{self.prose(1)}py", "query": self.prose(8), "limit": self._random.randrange(500)}
        call = {"id": call_id, "type": "function", "function": {"name": "tool_3", "arguments": json.dumps(arguments)}}
        start = self._random.randrange(len(self._lines) - 60)
        result = "\n".join(["résumé → " + self.prose(5), *self._lines[start : start + 60]]).strip()
        self.messages += [
            {"role": "assistant", "content": "", "reasoning_content": self.prose(60), "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call_id, "content": result},
        ]

    def _tool(self, number):
        types = {"path": "string", "query": "string", "limit": "integer"}
        properties = {key: {"type": kind, "description": self.prose(12)} for key, kind in types.items()}
        parameters = {"type": "object", "properties": properties, "required": ["path"]}
        function = {"name": f"tool_{number}", "description": self.prose(60), "parameters": parameters}
        return {"type": "function", "function": function}
