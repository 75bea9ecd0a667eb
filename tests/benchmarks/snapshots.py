"""What the two snapshots add to a session, in a repository of 50,000 files.

python -m tests.benchmarks.snapshots
"""

import os
import random
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from murmur.ids import new_id
from murmur.workspace.snapshots.history import open_history, remove_orphans, take_first, take_last
from murmur.workspace.snapshots.scan import SETTLED_NS
from murmur.workspace.snapshots.store import DATABASE, store_folder
from murmur.workspace.snapshots.undo import undo

FILES, IN_A_FOLDER, EDITS, RUNS = 50_000, 10, 20, 5
RULES = ["__pycache__/", "/build/", *(f"*.made{number}" for number in range(150))]


def repository(root):
    chance = random.Random(0)
    files = [f"p{n // 1000}/m{n // IN_A_FOLDER}/f{n}.py" for n in range(FILES)]
    for file in map(root.joinpath, files):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("".join(f"name_{chance.randrange(10**6)} = call(argument)\n" for _ in range(70)))
    (root / "build").mkdir()
    (root / ".gitignore").write_text("\n".join(RULES))
    subprocess.run(
        "git init -q && git update-index --add --info-only --stdin",
        shell=True,
        cwd=root,
        check=True,
        input="\n".join(files),
        text=True,
    )
    return files


def timed(call, *arguments):
    """Seconds on the clock, and of the processor, with those of helpers."""
    clock, processor = time.perf_counter(), sum(os.times()[:4])
    call(*arguments)
    return time.perf_counter() - clock, sum(os.times()[:4]) - processor


def session(workdir, files):
    session_id = new_id("ses")
    (workdir / ".murmur" / session_id).mkdir(parents=True)
    time.sleep(SETTLED_NS / 1e9)
    before = timed(take_first, workdir, session_id, [".git", ".murmur"])
    for file in map(workdir.joinpath, random.sample(files, EDITS)):
        file.write_text(session_id)
        file.with_name(f"{session_id}.py").write_text("new")
    after = timed(take_last, workdir, session_id)
    return session_id, (before[0] + after[0], before[1] + after[1])


def undo_session(workdir, session_id):
    with open_history(workdir, session_id) as history:
        assert len(undo(history).steps) == 2 * EDITS


def report(name, workdir, times):
    megabytes = (store_folder(workdir) / DATABASE).stat().st_size / 1e6
    print(f"{name:<34} {times[0]:6.2f} s  {times[1]:6.2f} s of processor  store {megabytes:5.1f} MB", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["HOME"] = folder
        workdir = Path(folder).resolve() / "project"
        files = repository(workdir)
        print(f"{FILES:,} files, {sum((workdir / file).stat().st_size for file in files) / 1e6:.0f} MB")
        oldest, times = session(workdir, files)
        report("both snapshots, the first time", workdir, times)
        ids, later = zip(*(session(workdir, files) for _ in range(RUNS)), strict=True)
        report(f"both snapshots, median of {RUNS}", workdir, [*map(statistics.median, zip(*later, strict=True))])
        report("undo", workdir, timed(undo_session, workdir, ids[-1]))
        (workdir / ".murmur" / oldest).rmdir()
        report("removing one session's", workdir, timed(remove_orphans, workdir))
