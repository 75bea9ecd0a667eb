"""A session's memory grows with its conversation, and not with the sum of its requests."""

import sys
from collections import deque

from tests.support.project import bash
from tests.support.providers import Anthropic, Failure

WITHOUT_COLLECTOR = "import gc; gc.disable(); from murmur_cli.__main__ import main; main()"
TURNS = 50
OUTPUT_BYTES = 15_000


def test_a_request_is_freed_once_it_is_answered_or_refused_however_late_garbage_is_collected(project):
    def peak(turns):
        each_turn = [Failure(429, headers={"retry-after": "0"}), bash(f"printf %0{OUTPUT_BYTES}d 1")]
        with Anthropic([*each_turn * turns, "done"]) as model:
            model.requests = deque(maxlen=0)  # or the server would keep them all
            project.write("murmur.yaml", model.manifest(inference={"max_turns": turns + 1}))
            memory = project.peak_memory("run", "--task", "Go.")
        assert project.sessions()[-1].stdouts == ["1".zfill(OUTPUT_BYTES)] * turns
        return memory

    project.launcher = [sys.executable, "-c", WITHOUT_COLLECTOR]
    all_requests = OUTPUT_BYTES * sum(range(TURNS))
    assert peak(TURNS) - peak(1) < all_requests / 2
