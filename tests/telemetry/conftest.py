import pytest

from tests.support.tempo import Tempo


@pytest.fixture
def tempo():
    with Tempo() as tempo:
        yield tempo


@pytest.fixture
def browser_log(project):
    """The file to which this project's browser writes each address that it is given."""
    log = project.home / "opened"
    browser = project.write("browser", f'#!/bin/sh\necho "$1" >> {log}\n')
    browser.chmod(0o755)
    project.env["BROWSER"] = str(browser)
    return log


@pytest.fixture
def topology_enabled(project):
    (project.home / ".murmur").mkdir()
    (project.home / ".murmur" / "config.yaml").write_text("beta: {enabled: [topology]}")
