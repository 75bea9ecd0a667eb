"""`make test-integrations` installs the frameworks. Without them, their tests are not even collected."""

from importlib.util import find_spec

import pytest

collect_ignore_glob = [] if find_spec("inspect_ai") else ["test_inspect_*.py"]


@pytest.fixture(params=["docker", "bubblewrap"])
def project(request, project):
    project.use_engine(request.param)
    return project
