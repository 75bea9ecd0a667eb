"""All that a user's program may rely on, a line for each.

`python -m tests.promises.surface` adds what is new to surface.txt, and rewrites docs/commands.md.
"""

import inspect
import re
import tempfile
import typing
from contextlib import closing
from dataclasses import fields
from pathlib import Path

import yaml
from pydantic import BaseModel

import murmur
from murmur.a2a.dialects import V0_3, V1_0
from murmur.manifest.schema import Manifest
from murmur.rig.result import Result
from murmur.rig.schema import RigFile
from murmur.trace import events
from tests.manual.reference import choices, commands, write_reference
from tests.serve.served import Served
from tests.support.project import Project

REPOSITORY = Path(__file__).parents[2]
PINNED = Path(__file__).with_name("surface.txt")
ROUTES = (
    "GET /healthz",
    "GET /readyz",
    "GET /metrics",
    "GET /capsules/tester/.well-known/agent-card.json",
    "POST /capsules/tester/",
)


def surface(project):
    parts = (_commands(), _served(project), _python(), _events(), _variables())
    keys = (_keys("manifest ", Manifest), _keys("rig ", RigFile))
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


def _served(project):
    project.scripted()
    served = Served(project, ["."])
    for route in ROUTES:
        if served.http.request(*route.split(), json={}).status_code == 200:
            yield f"route {route.replace('tester', '<name>')}"
    metrics = served.http.get("/metrics").text
    served.stop()
    yield from (f"metric {name}" for name in re.findall(r"^# TYPE (murmur\S+)(?<!_created) ", metrics, re.MULTILINE))
    yield from (f"a2a {method}" for dialect in (V0_3, V1_0) for method in dialect.methods.values())


def _python():
    for kind in (*(getattr(murmur, name) for name in murmur.__all__), Result):
        for name, member in vars(kind).items():
            if inspect.isfunction(member) and (name[0] != "_" or (name == "__init__" and kind is not Result)):
                _, *parameters = inspect.signature(member).parameters.values()
                yield from (
                    f"python {kind.__name__}.{name}({each.replace(annotation=each.empty)})" for each in parameters
                )
            elif isinstance(member, property):
                yield f"python {kind.__name__}.{name}"
    yield from (f"python Result.{each.name}" for each in fields(Result) if each.name[0] != "_")


def _events():
    shared = {each.name for each in fields(events.Event)}
    yield from (f"event *.{name}" for name in shared)
    for kind in vars(events).values():
        if hasattr(kind, "event_type"):
            yield from (f"event {kind.event_type}.{each.name}" for each in fields(kind) if each.name not in shared)


def _variables():
    pages = "".join(page.read_text() for page in (REPOSITORY / "docs").glob("*.md"))
    return (f"variable {name}" for name in re.findall(r"\bMURMUR_[A-Z0-9_]*[A-Z0-9]\b", pages))


def _keys(prefix, hint):
    if inspect.isclass(hint) and not typing.get_origin(hint) and issubclass(hint, BaseModel):
        for name, field in hint.model_fields.items():
            yield prefix + (field.alias or name)
            yield from _keys(f"{prefix}{field.alias or name}.", field.annotation)
    for inner in typing.get_args(hint):
        yield from _keys(prefix, inner)


def _values(prefix, values):
    for name, value in values.items():
        yield prefix + name
        if isinstance(value, dict):
            yield from _values(f"{prefix}{name}.", value)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as root, closing(Project(Path(root, "project"), Path(root, "home"))) as project:
        PINNED.write_text("".join(f"{line}\n" for line in sorted(pinned() | surface(project))))
    write_reference()
