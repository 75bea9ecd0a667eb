import pytest

from tests.a2a.capsules import SLEEPS, Running
from tests.support.project import Project, merged


@pytest.fixture
def capsule(project):
    """Starts scripted capsules that queue and sleep, each in a folder of its own, with the project's home."""
    started = []

    def start(replies=("done",), *arguments, env=None, **manifest):
        own = Project(project.folder / f"capsule-{len(started)}", project.home)
        started.append(own)
        own.scripted(replies, **merged(SLEEPS, manifest))
        return Running(*own.start_session(*arguments, env=env))

    yield start
    for own in started:
        own.close()
