"""What git costs a session in a large repository.

python -m tests.benchmarks.commits
"""

import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from tests.support.project import Project

FILES = 50_000
RUNS = 5
GIT = ["git", "-c", "user.name=b", "-c", "user.email=b@example.test", "-c", "gc.auto=0"]
COMMIT = "date +%N > changed && git add changed && git commit -qm change"
STATUS = "TIMEFORMAT=%R; time git status --short > /dev/null"


def fill(folder):
    for number in range(FILES):
        file = folder / f"{number // 1000}/{number // 20}/{number}.txt"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(b"%d\n" % number * 400)
        os.utime(file, (0, 1e9))  # git hashes a file that is as new as its index
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "start"]):
        subprocess.run([*GIT, *arguments], cwd=folder, check=True)


def run(project, workdir, script):
    """The seconds that it took, and what the script wrote to stderr."""
    began = time.monotonic()
    done = project.mur("exec", "--workdir", workdir, "--", "bash", "-c", script)
    assert done.returncode == 0, done.stderr
    return time.monotonic() - began, done.stderr


def measure(project):
    return {
        "a run in an empty folder": run(project, "empty", "true")[0],
        "a run in the repository": run(project, "large", "true")[0],
        "a run that commits": run(project, "large", COMMIT)[0],
        "the first `git status` inside": float(run(project, "large", STATUS)[1].splitlines()[-1]),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        project = Project(Path(temporary, "project"), Path(temporary, "home"))
        (project.folder / "empty").mkdir()
        fill(project.folder / "large")
        for engine in ("docker", "bubblewrap"):
            project.use_engine(engine)
            runs = [measure(project) for _ in range(RUNS)]
            for name in runs[0]:
                print(f"{engine:<12}{name:<32}{statistics.median(each[name] for each in runs):.2f} s")
