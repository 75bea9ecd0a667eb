"""What every engine must hold. Each test here runs once on each."""

import pytest


@pytest.fixture(params=["docker"])
def engine(request):
    return request.param


@pytest.fixture
def project(project, engine):
    project.use_engine(engine)
    return project


@pytest.fixture
def cgroups():
    """For a test that must never run without them."""
