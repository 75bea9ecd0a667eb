import pytest

from tests.serve.served import TOKENS, Served


@pytest.fixture
def server(project):
    """Starts `mur serve`, with no warm sandbox unless asked. One that is still running at the end must stop cleanly."""
    started = []
    project.write("tokens", TOKENS)

    def start(*arguments, paths=(".",)):
        started.append(Served(project, [*paths, "--drain-seconds", 0, "--warm", 0, *arguments]))
        return started[-1]

    yield start
    for each in started:
        if each.process.poll() is None:
            each.stop()
