import pytest
from hypothesis import settings

from tests.support.project import Project
from tests.support.servers import Server, Web

pytest_plugins = ["tests.support.browser"]

settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path / "project", tmp_path / "home")
    yield project
    project.close()


@pytest.fixture
def serve():
    """Starts servers that end with the test."""
    started = []

    def start(handler=Web, tls=None):
        started.append(Server(handler, tls))
        return started[-1]

    yield start
    for server in started:
        server.close()
