"""Each page's commands, typed as they are printed and in order."""

import re
from contextlib import ExitStack

import pytest

from tests.manual.pages import PAGES
from tests.manual.reader import Reader
from tests.manual.scenes import SCENES, Scene

# Each key is a pattern for the start of a command.
NOT_RUN = {
    r"make (test|bench)\b": "it is this suite, or takes minutes",
    r"mur claude\b": "it needs the real agent: `make test-integrations` drives it on a terminal",
    r"DOCKER_HOST=ssh://": "it needs another machine: tests/engines reaches a daemon through an sshd of its own",
    r"docker pull ": "it needs a registry",
    r"pipx ": "it needs a package index: `make test-install` installs from a wheel and from git",
    r"docker (image rm|volume ls) ": "it would remove your own images and volumes",
    r"docker build |kubectl |helm ": "it needs a cluster: `make test-cluster` builds the images and installs the chart",
    r"export MURMUR_KUBERNETES=|mur run --engine kubernetes ": "it needs a cluster too",
}
MEANT_TO_FAIL = {
    r"mur trace diff .* --fail-on ": 1,
    r"mur doctor": 1,
    r"mur trace verify \./copy": 1,
    r"mur send \S+/triage ": 1,
}
UNTIL_STOPPED = {r"mur rig up": "The rig is up", r"mur serve ": "listening"}  # and what it says when it is ready


def look_up(table, command, default=None):
    return next((value for start, value in table.items() if re.match(start, command.text)), default)


def runs(page):
    return any(not look_up(NOT_RUN, command) for command in page.commands)


@pytest.mark.parametrize("name", [name for name, page in PAGES.items() if runs(page)])
def test_a_page_works_as_it_is_written(name, project, serve):
    assert name in SCENES, "say in scenes/ what this page takes for granted, or add its commands to NOT_RUN"
    with ExitStack() as held:
        scene = Scene(PAGES[name], project, held, substitutions={})
        beyond = serve()  # whatever would leave this machine ends here
        project.env |= dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY"), f"http://127.0.0.1:{beyond.port}")
        project.env["NO_PROXY"] = "localhost,127.0.0.1"
        SCENES[name](scene)
        reader = held.enter_context(Reader(project, scene.substitutions))
        for block in scene.page.blocks:
            if block.file:
                reader.save(block)
            for command in (command for command in block.commands if not look_up(NOT_RUN, command)):
                if ready := look_up(UNTIL_STOPPED, command):
                    reader.leave_running(command, ready)
                else:
                    reader.run(command, look_up(MEANT_TO_FAIL, command, 0))
        assert not beyond.connections


def test_no_exception_outlives_its_command():
    commands = [command.text for page in PAGES.values() for command in page.commands]
    for start in (*NOT_RUN, *MEANT_TO_FAIL, *UNTIL_STOPPED):
        assert any(re.match(start, command) for command in commands), start
    assert SCENES.keys() == {name for name, page in PAGES.items() if runs(page)}
