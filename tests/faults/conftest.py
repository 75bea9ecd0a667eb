from contextlib import closing

import pytest

from tests.faults.lockstep import Lockstep
from tests.faults.scene import Scene


@pytest.fixture
def lockstep(project):
    with closing(Lockstep(project)) as lockstep:
        yield lockstep


@pytest.fixture
def stage(project, lockstep, serve):
    def stage(engine, **options):
        project.use_engine(engine)
        return Scene(project, lockstep, f"localhost:{serve().port}", **options)

    return stage
