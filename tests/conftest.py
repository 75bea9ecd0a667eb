import os
import ssl

import pytest
import trustme
from hypothesis import HealthCheck, settings

from tests.support.project import Project
from tests.support.servers import Server, Web

pytest_plugins = ["tests.support.browser"]

PATIENT = {"deadline": None, "suppress_health_check": [HealthCheck.too_slow]}
if examples := os.environ.get("FUZZ_EXAMPLES"):  # `make fuzz`
    settings.register_profile("ours", max_examples=int(examples), derandomize=False, print_blob=True, **PATIENT)
else:
    settings.register_profile("ours", derandomize=True, database=None, **PATIENT)
settings.load_profile("ours")


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path / "project", tmp_path / "home")
    yield project
    project.close()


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
