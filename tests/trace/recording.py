"""Servers that record, and the command that replays."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from descant.server import serving
from tests.support.server import Site, settings_for_tests, wait_for

SAMPLE = Path(__file__).with_name("version-1.trace.json")
CALL = '<tool_call>\n{"name": "get_weather", "arguments": {"city": "Oslo"}}\n</tool_call>'
MARKUP = (
    "</script><script>document.title='ran'</script><img src=absent.png onerror=document.title='ran'><!-- &amp; $data"
)
GRANITE_TRACES = Path(__file__).with_name("granite")  # from Granite 4.0 350M on llama-server
SEEING = """
{%- for message in messages %}<|im_start|>{{ message.role }}
{% if message.content is string %}{{ message.content }}{% else %}{% for part in message.content or [] %}
{{- part.text if part.type == 'text' else '<|image|>' }}{% endfor %}{% endif %}<|im_end|>
{% endfor %}<|im_start|>assistant
"""


class Studio(Site):
    def __init__(self, model, folder):
        super().__init__(model)
        self.folder = folder

    def play(self, *turns, **options):
        with ThreadPoolExecutor(1) as thread:  # it runs an event loop, and Playwright keeps one in the main thread
            return thread.submit(super().play, *turns, **options).result()

    def trace_of(self, request_id):
        return wait_for(lambda: next(self.folder.glob(f"*-{request_id}.trace.json"), None))

    def record(self, api, body):
        """The answer, and the path of its trace."""
        answer = self.post(api, body)
        return answer, self.trace_of(answer.headers["x-request-id"])


@contextmanager
def studio_of(model, folder, **settings):
    studio = Studio(model, folder)
    with serving(model, studio, **settings_for_tests(record=folder, **settings)) as studio.url:
        yield studio


def run_replay(*arguments, python=()):
    command = [sys.executable, *python, "-m", "descant", "replay", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=180)
