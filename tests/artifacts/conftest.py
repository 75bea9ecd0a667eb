import pytest

from tests.support.github import GitHub


@pytest.fixture(autouse=True)
def github(project):
    """In every test, so that no `mur` here can be led to the real one."""
    github = GitHub()
    project.env["GITHUB_API_URL"] = github.url
    yield github
    github.close()
