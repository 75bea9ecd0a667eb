import json

import pytest
import yaml

from tests.support.project import merged


@pytest.mark.parametrize(
    ("url", "status", "words"),
    [
        ("https://API.a.test/v1", 0, "allowed  api.a.test:443  by the entry *.a.test:443\n"),
        (
            "http://api.a.test",
            1,
            'but not this port\n  to allow it, add under capabilities.network.allow:  - "http://api',
        ),
        ("b.test:22", 1, "denied  b.test:22  it is not in capabilities.network.allow"),
        ("not a url", 2, ""),
    ],
)
def test_check_prints_the_verdict_and_its_rule(project, url, status, words):
    project.scripted(capabilities={"network": {"allow": ["*.a.test:443"]}})
    done = project.mur("policy", "check", url)
    assert done.returncode == status
    assert words in done.stdout


def test_what_suggest_prints_can_be_pasted_and_then_nothing_is_denied(project, serve):
    used, wanted = serve(), serve()
    allow = [f"localhost:{used.port}", "idle.test"]
    fetch = f"curl -s localhost:{used.port} 'wanted.test:{wanted.port}/[1-3]'"
    project.commands(fetch, capabilities={"network": {"allow": allow}}, sandbox={"hosts": {"wanted.test": "127.0.0.1"}})
    printed = project.mur("policy", "suggest").stdout
    assert f'- "http://wanted.test:{wanted.port}"  # denied 3 times\n# Never used:\n#   idle.test\n' in printed

    pasted = yaml.safe_load(printed)
    pasted["capabilities"]["network"]["allow"].append(allow[0])
    project.write("murmur.yaml", merged(yaml.safe_load((project.folder / "murmur.yaml").read_text()), pasted))
    project.run()
    assert project.mur("policy", "suggest").stdout == "# Nothing was denied.\n"


def test_explain_scope_prints_every_grant_and_starts_nothing(project):
    project.write("data/x", "")
    project.scripted(
        capabilities={"network": {"allow": ["a.test"]}, "shell": {"baseline_env": ["COLOUR", "GH_TOKEN"]}},
        sandbox={"mounts": [{"source": "data", "target": "/data"}]},
    )
    env = {"COLOUR": "red", "GH_TOKEN": "t", "DOCKER_HOST": "unix:///nowhere"}
    assert "\nnetwork:\n  a.test\n" in project.mur("run", "--explain-scope", env=env).stdout
    scope = json.loads(project.mur("run", "--explain-scope", "--json", "--workdir", ".", env=env).stdout)
    assert (scope["tools"], scope["variables from the host"]) == (["bash"], ["COLOUR"])
    assert set(scope["files"]) >= {
        f"/workspace: read-write, from {project.folder}",
        f"/data: read-only, from {project.folder}/data",
        "/workspace/murmur.yaml: read-only",
        "/workspace/.env: hidden",
    }
    for engine, limit in (("docker", "processes: 4,096"), ("bubblewrap", "processes: not applied")):
        assert limit in project.mur("run", "--explain-scope", "--engine", engine).stdout
    assert not (project.folder / ".murmur").exists()
