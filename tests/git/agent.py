"""A scripted agent in the folder `repo`."""

import re
from dataclasses import dataclass

from tests.support.project import Recorded, bash

START = "cd repo; git init -q; echo 1 > a; echo 1 > b; git add .; git commit -qm first;"
IN_REPO = ("--workdir", "repo")


def commit(name):
    return f"echo {name} > {name} && git add {name} && git commit -qm {name}"


@dataclass(frozen=True)
class AgentRun:
    """A finished `mur run`: its session, and what it told the user."""

    session: Recorded
    stderr: str

    @property
    def branch(self):
        return f"mur/{self.session.id}"

    def advice(self, verb):
        """The command that the run printed, which has this word in it."""
        (command,) = (each for each in re.findall("`(git .+?)`", self.stderr) if verb in each.split())
        return command


def run_agent(project, *commands, workdir="repo", status=0, **manifest):
    project.scripted([bash(*commands), "done"], **manifest)
    done = project.mur("run", "--task", "Go.", "--workdir", workdir)
    assert done.returncode == status, done.stderr
    return AgentRun(project.sessions()[-1], done.stderr)
