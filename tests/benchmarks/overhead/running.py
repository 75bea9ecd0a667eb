"""A Python that is already running, with a program loaded, and that times the calls which it is asked to make.

Run as a script, this file is that Python's side. A peer's environment has no part of ours, so it imports none.
"""

import json
import runpy
import subprocess
import sys
import time


class Running:
    """Starts a Python on `program`, in the bench's project. It ends with the bench."""

    def __init__(self, bench, program, python=sys.executable):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        place = {"env": bench.project.env, "cwd": bench.project.folder}
        self._process = bench.enter_context(subprocess.Popen([python, "-P", __file__, program], **pipes, **place))

    def call(self, function, *arguments):
        """Returns the seconds that a function of the program took, and its result."""
        print(json.dumps([function, arguments]), file=self._process.stdin, flush=True)
        reply = self._process.stdout.readline()
        assert reply, f"{self._process.args[-1]} failed in {function}"
        return json.loads(reply)


def answer_calls(path):
    replies, sys.stdout = sys.stdout, open("/dev/null", "w")  # noqa: SIM115  some peers greet their user
    program = runpy.run_path(path)
    for line in sys.stdin:
        function, arguments = json.loads(line)
        began = time.perf_counter()
        result = program[function](*arguments)
        print(json.dumps([time.perf_counter() - began, result]), file=replies, flush=True)


if __name__ == "__main__":
    answer_calls(sys.argv[1])
