"""Nothing that the official SDKs can send is dropped in silence.

sdk_fields.txt classes every field, item, block and tool type of their requests: as served, as harmless to ignore, as
named in a header, or as refused. When a new SDK fails this test, decide on each new line, and serve what you can.
"""

from pathlib import Path

from tests.api.sdk_walk import table

CLASSED = Path(__file__).with_name("sdk_fields.txt").read_text().splitlines()


def test_every_part_of_a_request_is_classed_and_treated_so():
    found = table()
    assert [line for line in found if line not in CLASSED] == []
    assert [line for line in CLASSED if line not in found] == []
