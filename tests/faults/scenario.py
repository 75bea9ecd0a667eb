"""A repository with a capsule that uses every part of a session, and what must hold of it after any fault."""

import json
import shutil
import subprocess
from pathlib import Path

import docker
import pytest

from murmur.trace.bodies import read_body
from tests.support.project import Recorded, bash, eventually

EDITED = "notes.txt"
COMMIT = "git commit -qam $(date +%s%N) && echo committed"  # two that were alike would share one branch
FIRST_REPLY = bash(f"echo more >> {EDITED}; {COMMIT}; sleep 1000 &> /dev/null &")


class Scenario:
    """Runs the capsule, with or without a fault, and checks the trace, the user's files and what is left running."""

    def __init__(self, project, lockstep, place, *, in_place=False, provider=None):
        """With no `provider`, the script driver gives the replies."""
        self.project, self.lockstep, self.in_place = project, lockstep, in_place
        self.arguments = ("run", "--task", "Go.", "--context", "kept", *(["--workdir", "."] if in_place else []))
        self._sessions = set()
        self._docker = docker.from_env().api if project.env["MURMUR_ENGINE"] == "docker" else None
        self.replies = [FIRST_REPLY, bash(f"ls packages; curl -s {place}/megabytes/1 | wc -c"), "done"]
        manifest = {
            "capabilities": {"network": {"allow": [place]}},
            "sandbox": {"setup": {"run": ["sleep 1000 &", "touch packages/built || true"]}, "volumes": ["packages"]},
            "context": {"retain": {"max_messages": 20}},
        }
        if provider:
            project.write("murmur.yaml", provider.manifest(**manifest))
        else:
            project.scripted(self.replies, **manifest)
        self.edited = project.write(EDITED, "first\n")
        project.write("source/main.c", "int main() {}\n")
        self.git("init", "--initial-branch=main")
        self.git("config", "user.name", "User")
        self.git("config", "user.email", "user@example.com")
        self.git("add", ".")
        self.git("commit", "--message=Begin")
        self._names, self._repository = self._listing(), self._repository_state()

    def git(self, *arguments):
        command = ["git", "--no-optional-locks", *arguments]
        done = subprocess.run(command, cwd=self.project.folder, env=self.project.env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def run(self, **options):
        """A run that may meet a fault. Whatever came of it, its record and the user's files are checked."""
        self._before = self.edited.read_text()
        run = self.lockstep.mur(*self.arguments, **options)
        self._check_that_nothing_runs(run)
        self._check_record(run)
        self._check_files(run)
        return run

    def run_healthy(self):
        """A run that must work as if nothing had happened, and clear away what the faults before it have left."""
        run = self.run()
        assert (run.status, "warning" in run.stderr) == (0, False), run.stderr
        sessions = self.project.sessions()
        assert (sessions[-1].stdouts[-1], sessions[-1].result) == (f"built\n{1 << 20}", "done")
        assert len(json.loads(self.lockstep.mur("trace", "list", "--json").stdout)) == len(sessions)
        eventually(lambda: not self._containers())
        assert self._listing() == self._names
        assert not list(self.project.home.glob(".murmur/running/ses_*"))
        assert not list(self.project.home.glob(".murmur/git/*"))
        committed = {f"mur/{each.id}" for each in sessions if each.stdouts[:1] == ["committed"]}
        assert committed <= set(self.git("branch", "--format=%(refname:short)").split())
        assert bool(committed) == self.in_place
        self.git("fsck", "--strict")
        return run

    def reference_run(self):
        """A healthy run from which to choose moments. It is the second run, since the first has extra steps."""
        self.lockstep.mur(*self.arguments)
        return self.run_healthy()

    def reset(self):
        """Deletes all that runs have stored, so that the next is a first run again."""
        for path in (self.project.home / ".murmur", self.project.folder / ".murmur", self.project.folder / "workdir"):
            shutil.rmtree(path, ignore_errors=True)

    def _check_that_nothing_runs(self, run):
        """A container that never started cannot remove itself. `run_healthy` checks that a later launch has done so."""
        self._sessions |= {each.session_id for each in run.written}
        try:
            eventually(lambda: not self.lockstep.leaked_processes() and set(self._containers()) <= {"created"}, 60)
        except AssertionError:
            pytest.fail(f"{run} has left {self.lockstep.leaked_processes()} and {self._containers()}")

    def _check_record(self, run):
        if not run.written:
            listed = self.lockstep.mur("trace", "list")
            assert listed.status == 0 or "no sessions found" in listed.stderr, (run, listed)
            return
        shown = json.loads(self.lockstep.mur("trace", "show", "--json").stdout)
        session = Recorded(self.project.folder / Path(shown["path"]).parent)
        assert session.id == run.written[0].session_id, run
        assert (shown["status"] == "interrupted") == (not session.events("session_end")), run
        written = {each.event_id for each in run.written if not each.kind.startswith("session_")}
        assert written <= {event["event_id"] for kind in shown["events"].values() for event in kind}, run
        for turn in shown["events"].get("inference", ()):
            for sha in (turn["system_sha"], turn["tools_sha"], turn["response_sha"], *turn["message_shas"]):
                assert read_body(session.folder / "trace.jsonl", sha), run

    def _check_files(self, run):
        changed = self.git("status", "--porcelain", "--untracked-files=all").splitlines()
        assert set(changed) <= ({f" M {EDITED}"} if self.in_place else set()), run
        assert self.edited.read_text() in (self._before, self._before + "more\n"), run
        assert self._repository_state() == self._repository, run

    def check_undo(self, run):
        """Whatever the last run has done to the user's files can be taken back."""
        if self.edited.read_text() != self._before:
            undone = self.lockstep.mur("undo", "--force")
            assert (undone.status, self.edited.read_text()) == (0, self._before), (run, undone)
            self._check_files(run)

    def _containers(self):
        """The state of each that this scenario's sessions have."""
        labelled = self._docker.containers(all=True, filters={"label": "murmur.session"}) if self._docker else []
        return [each["State"] for each in labelled if each["Labels"]["murmur.session"] in self._sessions]

    def _listing(self):
        return {path.name for path in self.project.folder.iterdir()} - {".murmur" if self.in_place else "workdir"}

    def _repository_state(self):
        folder = self.project.folder / ".git"
        return [(folder / name).read_bytes() for name in ("HEAD", "config", "index", "refs/heads/main")]
