import gc
import os
import ssl
import sys
from contextlib import closing
from unittest import mock

import pytest
import trustme
from hypothesis import HealthCheck, settings

from tests.support.engines import has_engine
from tests.support.forkserver import ForkServer
from tests.support.project import Project
from tests.support.servers import Server, Web

pytest_plugins = ["tests.support.browser", "tests.support.postgres", "tests.support.sandbox_server"]

PATIENT = {"deadline": None, "suppress_health_check": [HealthCheck.too_slow]}
if examples := os.environ.get("FUZZ_EXAMPLES"):  # `make fuzz`
    settings.register_profile("ours", max_examples=int(examples), derandomize=False, print_blob=True, **PATIENT)
else:
    settings.register_profile("ours", derandomize=True, database=None, **PATIENT)
settings.load_profile("ours")


# What these test happens on the host, whatever the engine, and bubblewrap costs a third of what Docker does.
ON_ANY_ENGINE = tuple(
    f"tests/{name}"
    for name in (
        *(
            "a2a/",
            "artifacts/",
            "attempts/",
            "drivers/",
            "evaluation/",
            "files/",
            "gateway/",
            "limits/",
            "manifest/",
            "network/",
            "snapshots/",
            "trace/",
        ),
        *("hooks/test_compaction", "hooks/test_conversations", "hooks/test_grafana", "hooks/test_spending"),
        *("rig/test_cases", "rig/test_edges", "rig/test_recording", "serve/test_contexts", "serve/test_operating"),
        *("serve/test_callers", "serve/test_replicas", "serve/test_database", "serve/test_records"),
        *("telemetry/test_topology", "telemetry/test_trace_export", "tools/test_native", "cli/test_policy"),
        *("telemetry/test_beta", "telemetry/test_real_replies", "session/test_memory", "session/test_replay"),
        *("telemetry/test_atif", "telemetry/test_external_agent_spans", "session/test_result_json"),
        *("session/test_ports", "serve/test_files", "rig/test_members", "tools/test_mcp", "telemetry/test_live_export"),
    )
)


def pytest_addoption(parser):
    parser.addoption("--cold", action="store_true", help="start each `mur` as a new Python, and not as a fork")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keeps the garbage collector away from what the tests import, which lasts as long as the run."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(scope="session", autouse=True)
def fork_server(request, tmp_path_factory):
    if sys.platform != "linux" or request.config.getoption("cold"):
        yield
        return
    folder = tmp_path_factory.mktemp("forks")
    with closing(ForkServer(Project(folder, folder).env)) as Project.fork_server:
        yield


@pytest.fixture
def project(request, tmp_path):
    """On Docker, but for those above. MURMUR_ENGINE=docker puts them there too."""
    project = Project(tmp_path / "project", tmp_path / "home")
    if request.node.nodeid.startswith(ON_ANY_ENGINE) and has_engine("bubblewrap"):
        project.use_engine(os.environ.get("MURMUR_ENGINE") or "bubblewrap")
    yield project
    project.close()


@pytest.fixture
def in_project(project, monkeypatch):
    """Gives this process the project's folder and variables, for a test of the Python API."""
    monkeypatch.chdir(project.folder)
    with mock.patch.dict(os.environ, project.env, clear=True):
        yield project


@pytest.fixture
def serve():
    """Starts servers that end with the test."""
    started = []

    def start(handler=Web, tls=None):
        started.append(Server(handler, tls))
        return started[-1]

    yield start
    for server in started:
        server.close()


@pytest.fixture
def tls(project):
    """A server's TLS context for every `.test` name that the tests use. The project's host trusts its CA."""
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("listed.test", "unlisted.test", "*.wild.test").configure_cert(context)
    bundle = project.home / "ca.pem"
    bundle.write_bytes(authority.cert_pem.bytes() + authority.private_key_pem.bytes())
    project.env["SSL_CERT_FILE"] = str(bundle)
    return context
