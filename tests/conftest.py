import pytest
from hypothesis import settings

from tests.support.project import Project

pytest_plugins = ["tests.support.browser"]

settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path / "project", tmp_path / "home")
    yield project
    project.close()
