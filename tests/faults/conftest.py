from contextlib import closing

import pytest

from tests.faults.lockstep import Lockstep
from tests.faults.scenario import Scenario


@pytest.fixture
def lockstep(project):
    with closing(Lockstep(project)) as lockstep:
        yield lockstep


@pytest.fixture
def make_scenario(project, lockstep, serve):
    def make_scenario(engine, **options):
        project.use_engine(engine)
        return Scenario(project, lockstep, f"localhost:{serve().port}", **options)

    return make_scenario
