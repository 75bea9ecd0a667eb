"""An environment for mini-swe-agent, which `--environment-class` names. docs/guides/frameworks.md is its manual."""

import shlex
import threading
import weakref
from pathlib import Path
from typing import Any

from minisweagent.exceptions import Submitted
from pydantic import BaseModel, ConfigDict

from murmur import MurError, Sandbox

SUBMIT = "COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"  # as a command's first line of output
NOT_FINISHED = -1  # as a return code
_UNAME = {"system": "-s", "node": "-n", "release": "-r", "version": "-v", "machine": "-m"}


class MurEnvironmentConfig(BaseModel):
    """The keys under `environment`. The first four are mini-swe-agent's own, and the rest are `murmur.Sandbox`'s."""

    model_config = ConfigDict(extra="forbid")

    cwd: str = ""
    env: dict[str, str] = {}
    timeout: float = 30
    interpreter: list[str] = ["bash", "-c"]

    image: str | None = None
    allow: list[str] | str | None = None
    workdir: Path | None = None
    engine: str | None = None
    manifest: Path | None = None
    sessions: Path | None = None
    user: str | None = None
    dockerfile: Path | None = None
    resources: dict[str, int] | None = None
    in_image: bool = False
    url: str | None = None  # its token comes from MURMUR_A2A_TOKEN, since these keys are saved with the trajectory
    template: str | None = None


class MurEnvironment:
    """Runs an agent's commands in a sandbox, which lasts until `cleanup`, or until this object is dropped."""

    def __init__(self, **settings: Any) -> None:
        self.config = MurEnvironmentConfig(**settings)
        arguments = self.config.model_dump(exclude={"cwd", "timeout", "interpreter"}, exclude_none=True)
        self._sandbox = Sandbox(**arguments).start()
        # mini-swe-agent's runners never call `cleanup`. The collector may run on the sandbox's own thread, which
        # could not wait for itself. At exit, a sandbox closes by itself.
        weakref.finalize(self, threading.Thread(target=self._sandbox.close).start).atexit = False
        uname = self._sandbox.exec("; ".join(f"uname {flag}" for flag in _UNAME.values())).stdout.splitlines()
        self._platform = dict.fromkeys(_UNAME, "") | dict(zip(_UNAME, uname, strict=False))

    def execute(self, action: dict[str, Any], cwd: str = "", *, timeout: float | None = None) -> dict[str, Any]:
        """Runs `action["command"]`. Raises Submitted if that ends the task, and MurError if the sandbox is gone."""
        command = f"{shlex.join([*self.config.interpreter, action.get('command', '')])} 2>&1"
        seconds = timeout or self.config.timeout
        try:
            done = self._sandbox.exec(command, cwd=cwd or self.config.cwd or None, timeout=seconds)
        except MurError as error:
            if error.code != "E-API-001":
                raise
            return _observation("", NOT_FINISHED, f"The command was not run: {error.message}")
        output = done.stdout + done.stderr
        if done.timed_out:
            return _observation(output, NOT_FINISHED, f"The command timed out after {seconds:g} seconds.")
        first, _, submission = output.lstrip().partition("\n")
        if first.strip() == SUBMIT and done.exit_code == 0:
            extra = {"exit_status": "Submitted", "submission": submission}
            raise Submitted({"role": "exit", "content": submission, "extra": extra})
        denied = f"The network policy refused {', '.join(done.denied)}." if done.denied else ""
        return _observation(output, done.exit_code, denied)

    def get_template_vars(self, **kwargs: Any) -> dict[str, Any]:
        """What prompts may use. The platform is the sandbox's, and the host's variables are not among them."""
        return self.config.model_dump() | self._platform | kwargs

    def serialize(self) -> dict[str, Any]:
        """This environment's part of the saved trajectory, with the place of the trace."""
        kind = f"{type(self).__module__}.{type(self).__name__}"
        config = {"environment": self.config.model_dump(mode="json"), "environment_type": kind}
        session = {"session_id": self._sandbox.session_id, "trace": str(self._sandbox.trace)}
        return {"info": {"config": config, "mur": session}}

    def cleanup(self) -> None:
        """Removes the sandbox, and completes its trace."""
        self._sandbox.close()


def _observation(output: str, returncode: int, problem: str) -> dict[str, Any]:
    return {"output": output, "returncode": returncode, "exception_info": problem}
