"""A `mur serve --sandboxes` that all the tests of one process share."""

import socket
from contextlib import ExitStack

import pytest

from tests.prepare import TEST_IMAGE
from tests.serve.served import TOKENS, Served
from tests.support.engines import has_engine, require
from tests.support.project import Project, bash
from tests.support.servers import Server, Web

SECRET = "a-made-up-secret-of-the-server"
SCORED = {"eval": {"scorers": [{"type": "max_turns", "max": 1}]}}
LIMITED = {"token": "token-of-cy", "limits": "capsules=plain,agent sessions=1"}


class _ListedServer(Server):
    allow_reuse_address = True

    def __init__(self, handler, port):
        self._wanted = port
        super().__init__(handler)

    def server_bind(self):
        self.server_address = "127.0.0.1", self._wanted
        super().server_bind()


class SandboxServer(Served):
    """Serves `plain`, `strict`, `agent`, `hasty` and `external` on bubblewrap, and `root` and `nobody` on Docker."""

    def __init__(self, project, held):
        self.ports = [self._reserve(held) for _ in range(4)]
        listed = [f"localhost:{port}" for port in (*self.ports, 8001)]
        strict = {
            "capabilities": {
                "network": {"allow": ["*.wild.test", "GET https://rules.test/docs/**", "192.0.2.0/24:80", listed[0]]},
                "resources": {"max_open_files": 200},
                "limits": {"deadline_seconds": 1},
            },
            "sandbox": {
                "secrets": {"SETUP_TOKEN": "${SETUP_TOKEN}"},
                "setup": {"run": "echo ${GREETING-unset} $(ls) > ~/set-up", "allow": [listed[1]]},
                "volumes": ["cache"],
                "ports": [8000],
            },
        }
        templates = {"plain": {"capabilities": {"network": {"allow": [*listed, "*.test"]}}}, "strict": strict}
        if has_engine("docker"):
            templates |= {user: {"sandbox": {"engine": "docker", "user": user}} for user in ("root", "nobody")}
        for name, keys in templates.items():
            project.write(f"{name}/murmur.yaml", {"name": name, "version": "1", **keys})
        replies = [bash("ls > seen; echo 4 > total"), "done"]
        Project(project.folder / "agent", project.home).scripted(replies, name="agent", observability=SCORED)
        hasty = {"limits": {"deadline_seconds": 1}}
        Project(project.folder / "hasty", project.home).scripted(name="hasty", capabilities=hasty)
        external = {"command": ["sh", "-c", "echo 4 > total; echo done"]}
        Project(project.folder / "external", project.home).scripted(name="external", agent=external, capabilities=None)
        tokens = {**TOKENS, "cy": " ".join(LIMITED.values()), "di": "token-of-di daily-tokens=1"}
        project.write("tokens", "".join(f"{name}: {token}\n" for name, token in tokens.items()))
        project.use_engine("bubblewrap")
        project.env["SETUP_TOKEN"] = SECRET
        self.sessions = project.folder / "sessions"
        flags = "--sandboxes", "--tokens", "tokens", "--sessions", self.sessions, "--image", TEST_IMAGE
        super().__init__(
            project,
            [*templates, "agent", "hasty", "external", *flags, "--warm", 0, "--drain-seconds", 1, "--max-sessions", 32],
        )

    def arguments(self, template="plain", caller="ada"):
        if template in ("root", "nobody"):
            require(has_engine("docker"), "docker")
        return {"url": self.url, "token": TOKENS.get(caller, LIMITED["token"]), "template": template}

    def listed_servers(self, request):
        """Stands for the fixture `serve`, on the ports that the templates list."""
        ports = iter(self.ports)

        def start(handler=Web):
            request.addfinalizer((server := _ListedServer(handler, next(ports))).close)
            return server

        return start

    @staticmethod
    def _reserve(held):
        """A port that is bound and not listened on is given to nobody else, and a test's server can still take it."""
        reserved = held.enter_context(socket.socket())
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        return reserved.getsockname()[1]


@pytest.fixture(scope="session")
def sandbox_server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    with ExitStack() as held:
        held.callback((project := Project(folder / "project", folder / "home")).close)
        server = SandboxServer(project, held)
        yield server
        server.stop()
