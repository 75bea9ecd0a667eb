"""A running `mur serve`, and its callers."""

import base64
import json
import re
from contextlib import suppress

from tests.a2a.capsules import Running
from tests.support.project import eventually
from tests.support.servers import plain_client

TOKENS = {"ada": "token-of-ada", "bo": "token-of-bo"}


def attached(name, data):
    return {"kind": "file", "file": {"name": name, "bytes": base64.b64encode(data).decode()}}


def files_of(task):
    return {each["name"]: base64.b64decode(each["parts"][0]["file"]["bytes"]) for each in task["artifacts"][1:]}


def state_of(task):
    return task["status"]["state"]


class Served:
    def __init__(self, project, arguments, name="serve"):
        self.project = project
        self._log, self._stdout = project.home / f"{name}.log", project.home / f"{name}.out"
        with self._log.open("w") as log, self._stdout.open("w") as stdout:
            self.process = project.start("serve", "--port", 0, *arguments, stdout=stdout, stderr=log)
        eventually(lambda: self.process.poll() is not None or '"listening"' in self._log.read_text(), 90)
        assert self.process.poll() is None, self._log.read_text()
        self.url = self.logged("listening")[0]["url"]
        self.http = plain_client(base_url=self.url)

    def caller(self, name=None, capsule="tester"):
        caller = Running(self.process, None, f"{self.url.removeprefix('http://')}/capsules/{capsule}/")
        if name:
            caller.http.headers["authorization"] = f"Bearer {TOKENS[name]}"
        return caller

    def logged(self, message=None):
        return [line for line in _lines(self._log) if message in (None, line["message"])]

    def gauge(self, name):
        return float(re.search(rf'^murmur_{name}{{capsule="tester"}} (.*)', self.http.get("/metrics").text, re.M)[1])

    def audited(self):
        return _lines(self._stdout)

    def session_of(self, task):
        """Once the task has started."""

        def found():
            with suppress(FileNotFoundError):  # an unused warm session is removed when it gives up its place
                started = ((each, each.events("task_start")) for each in self.project.sessions())
                return next((each for each, events in started if task["id"] in str(events)), None)

        return eventually(found)

    def await_held(self, task):
        session = self.session_of(task)
        eventually((session.folder / "started").exists)
        return session

    def release(self, task):
        (self.await_held(task).folder / "go").touch()

    def stop(self):
        self.process.terminate()
        assert self.process.wait(timeout=60) == 0
        assert not [line for line in self.logged() if "exception" in line]


def _lines(path):
    return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]]
