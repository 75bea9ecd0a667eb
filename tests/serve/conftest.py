import pytest

from tests.serve.served import TOKENS, Served


@pytest.fixture
def server(project):
    """Starts `mur serve`, with no warm sandbox unless asked. One that is still running at the end must stop cleanly."""
    started = []
    project.write("tokens", TOKENS)

    def start(*arguments, paths=(".",), name="serve"):
        started.append(Served(project, [*paths, "--drain-seconds", 0, "--warm", 0, *arguments], name))
        return started[-1]

    yield start
    for each in started:
        if each.process.poll() is None:
            each.stop()


@pytest.fixture(params=["sqlite", "postgresql"])
def each_database(request):
    if request.param == "postgresql":
        request.getfixturevalue("database")


@pytest.fixture
def replicas(server, database):
    """Starts several replicas, with tokens."""

    def start(count, *arguments, **options):
        return [server("--tokens", "tokens", *arguments, name=f"replica-{n}", **options) for n in range(count)]

    return start
