"""Writes rigs, and reads what a run of one leaves."""

from pathlib import Path

from tests.support.project import merged
from tests.telemetry.recordings import page_data

REPOSITORY = Path(__file__).parents[2]
PLAIN = {
    "name": "plain",
    "version": "1.0.0",
    "artifacts": [{"name": "murmur-driver-openai", "version": "1.0.0", "runtime": "driver"}],
    "inference": {
        "driver": {"artifact": "murmur-driver-openai"},
        "endpoint": "https://model.test",
        "model": "none",
        "api_key": "${NEVER_SET}",
    },
    "capabilities": {"shell": {"allow": ["bash"]}},
    "trace": {"capture": "content"},
}


def scripted(*replies, calls=(), manifest="plain.yaml"):
    return {"manifest": manifest, "replies": list(replies), "calls": list(calls)}


def case(name="it works", message="Go.", given=None, **expect):
    return {"name": name, "message": message, "given": given or {}, "expect": expect}


def write_rig(project, members, *cases, **manifest):
    """Also writes plain.yaml, whose model cannot be called. `manifest` is laid over that."""
    project.write("plain.yaml", merged(PLAIN, manifest))
    project.write("rig.yaml", {"members": members, "cases": list(cases)})


def rig_test(project, *arguments, status=0, **options):
    done = project.mur("rig", "test", *arguments, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def sessions_of(project, member):
    started = [(session, session.events("session_start")) for session in project.sessions()]
    return [session for session, starts in started if starts and starts[0]["capsule_name"] == member]


def arrows(data):
    names = {node["id"]: node["capsule_name"] for node in data["nodes"]}
    return sorted(f"{names[edge['from']]} -> {names[edge['to']]}" for edge in data["edges"])


def graph(folder):
    return page_data((folder / "workdir" / "topology.html").read_text())


def assert_no_sandbox_is_left(project):
    assert [session.id for session in project.sessions() if project.sandboxes_of(session)] == []
