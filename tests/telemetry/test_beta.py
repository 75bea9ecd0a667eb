import pytest


@pytest.fixture
def config(project):
    path = project.home / ".murmur" / "config.yaml"
    path.parent.mkdir()
    return path


def test_topology_is_hidden_and_refused_until_it_is_enabled(project):
    def is_offered():
        done = project.mur("topology", "--workdir", ".", "--output", "page.html")
        assert done.returncode == 0 or (done.returncode == 1 and "mur beta enable topology" in done.stderr)
        listed, helped = project.mur("beta", "list").stdout, project.mur("--help").stdout
        (verdict,) = {done.returncode == 0, "\n  topology " in helped, "enabled" in listed}
        return verdict

    assert not is_offered()
    assert project.mur("beta", "enable", "topology").stdout == "Beta feature 'topology' enabled.\n"
    assert is_offered()
    assert project.mur("beta", "disable", "mur-topology").stdout == "Beta feature 'mur-topology' disabled.\n"
    assert not is_offered()


@pytest.mark.parametrize(
    ("command", "before", "after"),
    [
        ("enable", "# mine\nregistry: {a: 1} # why", "# mine\nregistry: {a: 1} # why\nbeta:\n  enabled: [topology]\n"),
        ("enable", "beta: # soon\r\nx: 1\r\n", "beta: {enabled: [topology]} # soon\r\nx: 1\r\n"),
        ("enable", "beta:\n  enabled: # none\n", "beta:\n  enabled: [topology] # none\n"),
        ("enable", "beta:\n  enabled: [other] # é\n", "beta:\n  enabled: [topology, other] # é\n"),
        ("enable", "beta:\n  enabled:\n  - other # x\n", "beta:\n  enabled:\n  - topology\n  - other # x\n"),
        ("enable", "beta:\n    later: 1\n", "beta:\n    enabled: [topology]\n    later: 1\n"),
        ("enable", '{"x": 1}', '{beta: {enabled: [topology]}, "x": 1}'),
        ("enable", "beta: {enabled: mur-topology}", "beta: {enabled: mur-topology}"),
        ("disable", "beta:\n  enabled:\n    - mur-topology # x\n    - b\n", "beta:\n  enabled:\n    # x\n    - b\n"),
        ("disable", "beta:\n  enabled:\n    - topology\nx: 1\n", "beta:\n  enabled:\nx: 1\n"),
    ],
)
def test_an_edit_keeps_other_keys_and_comments(project, config, command, before, after):
    config.write_bytes(before.encode())

    assert project.mur("beta", command, "topology").returncode == 0
    assert config.read_bytes().decode() == after


@pytest.mark.parametrize(
    "text", ["beta:\n  enabled: [a, # why\n    b]\n", "x: &shared [a]\nbeta: {enabled: *shared}\n", "a: ["]
)
def test_a_file_that_cannot_be_edited_safely_is_left_alone(project, config, text):
    config.write_text(text)

    done = project.mur("beta", "enable", "topology")

    assert (done.returncode, config.read_text()) == (1, text)
    assert "config.yaml" in done.stderr
    assert project.mur("--help").returncode == 0


def test_a_linked_private_file_stays_linked_and_private(project, config):
    target = project.write("dotfiles/mur.yaml", "x: 1\n")
    target.chmod(0o640)
    config.symlink_to(target)

    project.mur("beta", "enable", "topology")

    assert config.is_symlink()
    assert "topology" in target.read_text()
    assert target.stat().st_mode & 0o777 == 0o640


def test_an_unknown_feature_is_refused(project, config):
    done = project.mur("beta", "enable", "topolgy")

    assert done.returncode == 1
    assert "choose from: topology" in done.stderr
    assert not config.exists()


def test_the_help_loads_no_heavy_library(project):
    imported = project.mur("--help", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr

    assert "murmur_cli.topology" in imported
    assert not [name for name in ("opentelemetry", "docker", "httpx", "pydantic") if name in imported]
