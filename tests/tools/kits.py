"""Local artifacts for a test's capsule."""

import json
import textwrap

SCRIPT_DRIVER = {"name": "murmur-driver-script", "version": "1.0.0", "runtime": "driver"}


def built_in(name, **entry):
    return {"name": f"murmur-{name}", "version": "1.0.0", "runtime": name.partition("-")[0], **entry}


def local(project, name, program, runtime="tool", entry=(), **manifest):
    """Writes an artifact, and returns its entry. A program with no `#!` is Python, with its input in `given`."""
    if not program.startswith("#!"):
        program = (
            f"#!/usr/bin/env python3\nimport json, os, sys\ngiven = json.load(sys.stdin)\n{textwrap.dedent(program)}"
        )
    project.write(f"{name}/murmur.yaml", {"name": name, "version": "1.0.0", "runtime": runtime, **manifest})
    project.write(f"{name}/bin/{name}", program)
    return {"name": name, "runtime": runtime, "source": name, "local_source": True, **dict(entry)}


def hook(project, name, program, binding=None, policy="none", mode="blocking", **entry):
    return local(project, name, program, "hook", entry, binding=binding, commit_policy=policy, execution_mode=mode)


def answering(value):
    return f"#!/bin/sh\ncat <<'END'\n{json.dumps(value)}\nEND\n"


def call(name, **arguments):
    return {"tool_calls": [{"name": name, "input": arguments}]}


def scripted(project, replies, *entries, **manifest):
    project.scripted(replies, artifacts=[SCRIPT_DRIVER, *entries], **manifest)


def hosted(project, provider, *entries, **manifest):
    driver = provider.manifest()["artifacts"]
    project.write("murmur.yaml", provider.manifest(artifacts=[*driver, *entries], **manifest))


def log_of(session, name):
    return (session.folder / "logs" / f"{name}.log").read_text()


def faults(session):
    return [(each["hook_name"], each["event"], each["arm"]) for each in session.events("hook_dispatch_error")]


def section(project, title):
    """Of `mur trace show`, for the newest session."""
    shown = project.mur("trace", "show").stdout
    assert f"── {title} " in shown, shown
    return shown.partition(f"── {title} ")[2].partition("\n")[2].partition("\n\n")[0]
