"""All that a user's program may rely on, a line for each.

`python -m tests.promises.surface` adds what is new to surface.txt, and rewrites docs/reference/commands.md.
"""

import inspect
import json
import re
import tempfile
import typing
from contextlib import closing
from dataclasses import fields, is_dataclass
from functools import cached_property
from pathlib import Path

import yaml
from pydantic import BaseModel

import murmur
from murmur.a2a.dialects import V0_3, V1_0
from murmur.artifacts import registry
from murmur.manifest.schema import Manifest
from murmur.rig.result import Result
from murmur.rig.schema import RigFile
from murmur.sandbox import blocking, process
from murmur.session.registry import RunningSession
from murmur.telemetry.stack import plan
from murmur.trace import events
from murmur_cli.beta import settings
from tests.artifacts.samples import succeeds
from tests.manual.reference import choices, commands, write_reference
from tests.promises.sample import AGENT_SAMPLE, API_SAMPLE, EVALUATION_SAMPLE, SAMPLES, SEAL_SAMPLE, project_in, unpack
from tests.serve.served import Served
from tests.support.project import Project

REPOSITORY = Path(__file__).parents[2]
PINNED = Path(__file__).with_name("surface.txt")
ROUTES = (
    "GET /healthz",
    "GET /readyz",
    "GET /metrics",
    "GET /.well-known/agent-card.json",
    "GET /capsules/tester/.well-known/agent-card.json",
    "POST /capsules/tester/",
    "GET /records",
    "GET /openapi.json",
)
JSON_COMMANDS = ("list", "show", "show --body response --turn 1", "steps", "diff @1 @1", "report", "view -o page.html")


def surface(project):
    parts = (_commands(), _json(project.home), _served(project), _python(), _events(), _documented())
    config = (_keys("config ", reader._Settings) for reader in (registry, plan, settings))
    keys = (_keys("manifest ", Manifest), _keys("rig ", RigFile), *config)
    values = _values("chart ", yaml.safe_load((REPOSITORY / "helm/murmur/values.yaml").read_text()))
    return {line for part in (*parts, *keys, values) for line in part}


def pinned():
    return set(PINNED.read_text().splitlines())


def _commands():
    for path, command in commands():
        yield path
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        for each in command.params:
            names = [f"<{arguments.index(each) + 1}>"] if each in arguments else [*each.opts, *each.secondary_opts]
            for name in names:
                yield f"{path} {name}"
                yield from (f"{path} {name} {choice}" for choice in choices(each))


def _json(scratch):
    """Of the first sample, so that the keys which come from a session's own names stay the same."""
    recorded = project_in(unpack(SAMPLES / "0.1.0.tar.xz", Path(tempfile.mkdtemp(dir=scratch))))
    for words in map(str.split, JSON_COMMANDS):
        printed = json.loads(succeeds(recorded, "trace", *words, "--json").stdout)
        yield from _values(f"json trace {words[0]} ", printed)
    from_python = project_in(unpack(API_SAMPLE, Path(tempfile.mkdtemp(dir=scratch))), "api")
    for command in ("list", "show", "steps"):
        printed = json.loads(succeeds(from_python, "trace", command, "--workdir", "records", "--json").stdout)
        yield from _values(f"json trace {command} ", printed)
    external = project_in(unpack(AGENT_SAMPLE, Path(tempfile.mkdtemp(dir=scratch))), "agent")
    for command in ("list", "report"):
        yield from _values(f"json trace {command} ", json.loads(succeeds(external, "trace", command, "--json").stdout))
    result = succeeds(external, "run", "--workdir", ".", "--task", "Go.", "--result-json").stdout
    yield from _values("json run --result-json ", json.loads(result))
    sealed = project_in(unpack(SEAL_SAMPLE, Path(tempfile.mkdtemp(dir=scratch))), "seals")
    (sealed.sessions()[0].folder / "blobs/added").touch()  # so that there is a problem to list
    for command in ("verify", "key"):
        yield from _values(f"json trace {command} ", json.loads(sealed.mur("trace", command, "--json").stdout))
    evaluated = project_in(unpack(EVALUATION_SAMPLE, Path(tempfile.mkdtemp(dir=scratch))), "evaluation")
    for command, more in (("show", ()), ("diff", ()), ("diff --run", ("--require", "passes>=0"))):
        printed = json.loads(succeeds(evaluated, "eval", *command.split(), *more, "--json").stdout)
        yield from (line for line in _values(f"json eval {command} ", printed) if "exit_ok" not in line)
    yield from (f"json {command} {each.name}" for command in ("run", "ps") for each in fields(RunningSession))


def _served(project):
    project.scripted()
    served = Served(project, [".", "--sandboxes"])
    for route in ROUTES:
        if served.http.request(*route.split(), json={}).status_code == 200:
            yield f"route {route.replace('tester', '<name>')}"
    for path, methods in served.http.get("/openapi.json").json()["paths"].items():
        yield from (f"route {method.upper()} {path}" for method in methods)
    metrics = served.http.get("/metrics").text
    served.stop()
    yield from (f"metric {name}" for name in re.findall(r"^# TYPE (murmur\S+)(?<!_created) ", metrics, re.MULTILINE))
    yield from (f"a2a {method}" for dialect in (V0_3, V1_0) for method in dialect.methods.values())


def _python():
    returned = (Result, process.AsyncReader, process.AsyncWriter, blocking.Reader, blocking.Writer)
    for kind in (*(getattr(murmur, name) for name in murmur.__all__), *returned):
        is_made_by_users = kind.__name__ in ("Rig", "Sandbox", "AsyncSandbox", "SandboxPool", "AsyncSandboxPool")
        for name, member in vars(kind).items():
            if inspect.isfunction(member) and (name[0] != "_" or (name == "__init__" and is_made_by_users)):
                _, *parameters = inspect.signature(member).parameters.values()
                shown = [each.replace(annotation=each.empty) for each in parameters]
                yield from (f"python {kind.__name__}.{name}({each})" for each in shown or [""])
            elif isinstance(member, property | cached_property):
                yield f"python {kind.__name__}.{name}"
        if is_dataclass(kind):
            yield from (f"python {kind.__name__}.{each.name}" for each in fields(kind) if each.name[0] != "_")
        elif kind.__module__.startswith("murmur.sandbox") or kind is murmur.MurError:
            attributes = re.findall(r"self\.([a-z]\w*) = ", inspect.getsource(kind.__init__))
            yield from (f"python {kind.__name__}.{name}" for name in attributes)


def _events():
    shared = {each.name for each in fields(events.Event)}
    yield from (f"event *.{name}" for name in shared)
    for kind in vars(events).values():
        if hasattr(kind, "event_type"):
            yield from (f"event {kind.event_type}.{each.name}" for each in fields(kind) if each.name not in shared)


def _documented():
    """Other tests hold the manual to the code."""
    pages = "".join(page.read_text() for page in (REPOSITORY / "docs").rglob("*.md"))
    yield from (f"variable {name}" for name in re.findall(r"\bMURMUR_[A-Z0-9_]*[A-Z0-9]\b", pages))
    yield from (f"error {code}" for code in re.findall(r"(?m)^\| `(E-[A-Z0-9]+-\d+)` \|", pages))
    for span, attributes in re.findall(r"(?m)^\| `(capsule\.\w+)` \|([^|]*)\|", pages):
        yield from (f"span {span} {name}" for name in re.findall(r"`([\w.]+)`", attributes))


def _keys(prefix, hint):
    if inspect.isclass(hint) and not typing.get_origin(hint) and issubclass(hint, BaseModel):
        for name, field in hint.model_fields.items():
            yield prefix + (field.alias or name)
            yield from _keys(f"{prefix}{field.alias or name}.", field.annotation)
    for inner in typing.get_args(hint):
        yield from _keys(prefix, inner)


def _values(prefix, values):
    if isinstance(values, list):
        for value in values:
            yield from _values(prefix, value)
    elif isinstance(values, dict):
        for name, value in values.items():
            yield prefix + name
            yield from _values(f"{prefix}{name}.", value)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as root, closing(Project(Path(root, "project"), Path(root, "home"))) as project:
        PINNED.write_text("".join(f"{line}\n" for line in sorted(pinned() | surface(project))))
    write_reference()
