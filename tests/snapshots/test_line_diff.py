"""The hunks of `mur changes --patch`."""

import difflib
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from murmur.workspace.snapshots.line_diff import hunks

LINES = st.lists(st.integers(0, 12).map(lambda number: b"%d\n" % number), max_size=40)


def applied(old, patch):
    new, place = [], 0
    for line in patch:
        if header := re.match(rb"@@ -(\d+)(,0)?", line):
            start = int(header[1]) - (not header[2])
            new, place = new + old[place:start], start
            continue
        if line[:1] != b"+":
            assert old[place] == line[1:]
            place += 1
        if line[:1] != b"-":
            new.append(line[1:])
    return new + old[place:]


@given(LINES, LINES)
def test_the_hunks_turn_the_old_lines_into_the_new(old, new):
    assert applied(old, hunks(old, new)) == new


def test_an_ordinary_edit_gives_the_usual_hunks():
    old = [line for number in range(9) for line in (b"def f%d():\n" % number, b"    pass\n", b"\n")]
    new = [b"import os\n", *old[:10], b"    return 1\n", *old[11:21], *old[24:]]
    assert list(hunks(old, new)) == list(difflib.diff_bytes(difflib.unified_diff, old, new))[2:]


SHAPES = {
    "every second line changed": lambda n: (b"%d" % n, b"%d" % (n if n % 2 else -n)),
    "all lines changed": lambda n: (b"old %d" % n, b"new %d" % n),
    "reordered": lambda n: (b"%d" % n, b"%d" % (n * 7 % 1000)),
    "a few lines repeated": lambda n: (b"%d" % (n % 3), b"%d" % (n * n % 5)),
    "many lines repeated": lambda n: (b"%d" % (n % 150), b"%d" % (-n % 150)),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_each_line_is_looked_at_only_a_few_times(shape):
    looks = 0

    class Line(bytes):
        def __hash__(self):
            nonlocal looks
            looks += 1
            return super().__hash__()

    old, new = (list(map(Line, side)) for side in zip(*map(SHAPES[shape], range(5000)), strict=True))
    patch = list(hunks(old, new))
    assert looks < 20 * len(old)
    assert applied(old, patch) == new
