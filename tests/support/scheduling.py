"""A pytest plugin for `make test`, which hands the files out to xdist's workers so that little is done twice."""

from xdist.scheduler import LoadFileScheduling

# These parse in every format. They need the same patterns, which one worker then compiles for them all.
# They are nearly half of the suite, which is too much for one worker of more than two.
_EVERY_FORMAT = (
    "tests/parse/",
    "tests/detect/",
    "tests/grammar/test_every_format.py",
    "tests/grammar/test_trained_output.py",
    "tests/prompt/test_corpus.py",
    "tests/runner/test_second_tries.py",
    "tests/test_rollout.py",
)
# xdist hands out the files with the fewest tests last. These are slow, and would leave the other workers idle.
_FEW_BUT_SLOW = ("tests/server/test_process.py", "tests/server/test_replicas.py", "tests/server/test_fleet.py")


class _Scheduling(LoadFileScheduling):
    def _split_scope(self, nodeid):
        """Name the share of the tests that this one belongs to. One worker runs a whole share."""
        if nodeid.startswith(_EVERY_FORMAT) and self.numnodes <= 2:
            return "every format"
        if nodeid.startswith(_FEW_BUT_SLOW):
            return "processes"
        return super()._split_scope(nodeid)


def pytest_xdist_make_scheduler(config, log):
    return _Scheduling(config, log)
