"""Credentials in a command line reach the program, and not the record."""

import pytest

from murmur.secrets import Secrets
from tests.support.project import bash

KEY = "made-up-0123456789"


def files_with_key(project):
    paths = (path for folder in (project.folder, project.home) for path in folder.rglob("*") if path.is_file())
    return [path.name for path in paths if KEY.encode() in path.read_bytes()]


@pytest.mark.parametrize("name", ["ANTHROPIC_API_KEY", "GITHUB_TOKEN", "AWS_SECRET_ACCESS_KEY", ".env", "-e"])
def test_a_key_in_the_command_of_mur_exec_is_masked_with_no_manifest(project, name):
    if name == ".env":
        project.write(".env", f"LOGIN={KEY}\n")
    flags = ["-e", f"MY_TOKEN={KEY}"] if name == "-e" else []
    done = project.mur("exec", *flags, "--", "echo", f"it is {KEY}", env={name: KEY} if name.isupper() else {})
    assert done.stdout == f"it is {KEY}\n"
    assert "echo 'it is [redacted]'" in project.mur("trace", "steps", "-v").stdout
    assert files_with_key(project) == ([".env"] if name == ".env" else [])


def test_a_key_in_the_command_of_a_model_or_of_set_up_is_masked(project):
    command = f"test {KEY} = made-up-$(seq -s '' 0 9)"
    no_bodies = {"trace": None, "context": {"record": "off"}}
    project.scripted([bash(command), "done"], sandbox={"setup": {"run": [command]}}, **no_bodies)
    done = project.mur("run", "--task", "Go.", env={"OTHER_API_KEY": KEY})
    assert (done.returncode, project.sessions()[0].exit_codes) == (0, [0])
    assert KEY not in done.stdout + done.stderr
    assert sorted(files_with_key(project)) == ["murmur.yaml", "script.yaml"]


def test_values_that_are_no_keys_stay_in_the_record(project):
    variables = {"PGPASSWORD": "postgres", "SSH_KEY": "/usr/bin/env", "STAGE": "production-eu-west-1"}
    project.mur("exec", "echo", *variables.values(), env=variables)
    assert project.sessions()[0].event("shell")["command"].split()[1:] == [*variables.values()]


@pytest.mark.parametrize(
    "line",
    [
        "curl -H 'Authorization: Bearer {}' host",
        "curl -H 'x-api-key: {}' host",
        "curl 'https://host/?api_key={}&page=2'",
        "git clone https://me:{}@host/repo",
        "SERVICE_TOKEN='{}' make",
        "deploy --token {} --password={}",
    ],
)
def test_a_key_that_mur_was_never_given_is_known_by_its_place(line):
    assert Secrets().mask_command(line.replace("{}", KEY)) == line.replace("{}", "[redacted]")


def test_a_key_that_mur_was_never_given_is_known_by_its_prefix():
    assert Secrets().mask_command(f"login sk-{KEY * 2}; ls") == "login [redacted]; ls"


@pytest.mark.parametrize(
    "line",
    [
        "curl -H 'Authorization: Bearer $TOKEN' https://me:$PASSWORD@host:8080/a@b",
        "client(api_key=settings.api_key, token=None)",
        "git checkout task-0123456789012345678901234567890123456789",
        "echo a://b:c;make;@",
    ],
)
def test_code_is_not_taken_for_a_key(line):
    assert Secrets().mask_command(line) == line
