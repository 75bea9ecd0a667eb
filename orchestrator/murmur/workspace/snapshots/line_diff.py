"""Finds the lines in which two files differ, in time that grows with their length and not with its square.

`difflib`'s own search is quadratic, and worse where lines repeat. The diff found here is always right, but where most
lines repeat it may be longer than it has to be.
"""

import bisect
import difflib
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence

Lines = Sequence[bytes]
Pair = tuple[int, int]  # the index of a line in the old file, and that of an equal line in the new


def hunks(old: Lines, new: Lines) -> Iterator[bytes]:
    """Yields the lines of a unified diff, without its header. The last line of a file may lack its line end."""
    for group in _Matcher(old, new).get_grouped_opcodes():
        yield b"@@ -%s +%s @@\n" % (_span(group[0][1], group[-1][2]), _span(group[0][3], group[-1][4]))
        for tag, old_start, old_end, new_start, new_end in group:
            if tag == "equal":
                yield from (b" " + line for line in old[old_start:old_end])
            else:
                yield from (b"-" + line for line in old[old_start:old_end])
                yield from (b"+" + line for line in new[new_start:new_end])


class _Matcher(difflib.SequenceMatcher[bytes]):
    """Lets `difflib` group the matches that are found here into hunks."""

    def __init__(self, old: Lines, new: Lines) -> None:
        super().__init__(None, (), ())
        self._old, self._new = old, new

    def get_matching_blocks(self) -> list[difflib.Match]:
        runs: list[list[int]] = []
        last = None
        for i, j in _equal_lines(self._old, self._new):
            if last == (i - 1, j - 1):
                runs[-1][2] += 1
            else:
                runs.append([i, j, 1])
            last = i, j
        return [difflib.Match(*run) for run in (*runs, (len(self._old), len(self._new), 0))]


def _equal_lines(old: Lines, new: Lines) -> Iterator[Pair]:
    """The lines to keep, in order: the unique ones, as in a patience diff, and the nearest matches between those."""
    i = j = 0
    for old_end, new_end in (*_unique_lines(old, new), (len(old), len(new))):
        while i < old_end and j < new_end:
            if old[i] != new[j]:
                if not (found := _nearest_match(old, new, range(i, old_end), range(j, new_end))):
                    break
                i, j = found
            yield i, j
            i, j = i + 1, j + 1
        if old_end < len(old):
            yield old_end, new_end
        i, j = old_end + 1, new_end + 1


def _unique_lines(old: Lines, new: Lines) -> list[Pair]:
    """Of the lines that each file has exactly once, the most that are in the same order in both."""
    in_old, in_new = Counter(old), Counter(new)
    places = {line: j for j, line in enumerate(new) if in_new[line] == 1 == in_old[line]}
    ends: list[int] = []  # for each length of an ordered run, the earliest line of `new` at which one ends
    earlier: dict[int, int] = {}  # for a line of `new`, the one before it in its run
    old_place: dict[int, int] = {}
    for i, line in enumerate(old):
        if (j := places.get(line)) is not None:
            length = bisect.bisect(ends, j)
            old_place[j], earlier[j] = i, ends[length - 1] if length else -1
            ends[length : length + 1] = [j]
    pairs, j = [], ends[-1] if ends else -1
    while j >= 0:
        pairs.append((old_place[j], j))
        j = earlier[j]
    return pairs[::-1]


def _nearest_match(old: Lines, new: Lines, in_old: range, in_new: range) -> Pair | None:
    """The equal lines nearest to the start of both ranges. It reads no further than the lines that it passes over."""
    seen_old: dict[bytes, int] = {}
    seen_new: dict[bytes, int] = {}
    for i, j in itertools.zip_longest(in_old, in_new):
        if i is not None:
            if old[i] in seen_new:
                return i, seen_new[old[i]]
            seen_old.setdefault(old[i], i)
        if j is not None:
            if new[j] in seen_old:
                return seen_old[new[j]], j
            seen_new.setdefault(new[j], j)
    return None


def _span(start: int, end: int) -> bytes:
    """A range of lines as a hunk's header has it. An empty one names the line before it."""
    return b"%d" % end if end - start == 1 else b"%d,%d" % (start + (end > start), end - start)
