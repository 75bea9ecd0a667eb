"""Mistakes in `sandbox.volumes` and `sandbox.secrets`."""

import pytest


@pytest.mark.parametrize(
    ("sandbox", "message"),
    [
        ({"volumes": ["."]}, "sandbox.volumes[0]: . cannot be a volume"),
        ({"volumes": ["a", "sub/.git"]}, "sandbox.volumes[1]: sub/.git cannot be a volume"),
        ({"volumes": ["a/b", "a"]}, "overlaps the volume a/b"),
        ({"volumes": ["script.yaml"]}, "script.yaml is a file"),
        ({"secrets": {"A=B": "value"}}, "is not a variable's name"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_a_mistake_is_refused_by_name_and_leaves_nothing(project, sandbox, message):
    project.scripted(sandbox=sandbox)
    done = project.mur("run", "--task", "Go.", "--workdir", ".")
    assert (done.returncode, project.sessions()) == (1, [])
    assert message in done.stderr


def test_a_secret_that_is_not_what_it_seems_is_warned_of(project):
    project.scripted(sandbox={"secrets": {"PIN": "123", "CALLER": {"value": "${MURMUR_A2A_TOKEN}", "agent": True}}})
    warnings = project.mur("validate", env={"MURMUR_A2A_TOKEN": "a-token-for-callers"}).stderr
    assert "secrets.PIN: is under 4 characters, so it is not masked" in warnings
    assert "secrets.PIN: reaches nothing" in warnings
    assert "secrets.CALLER: puts the model's key, or an A2A token, in the sandbox" in warnings
