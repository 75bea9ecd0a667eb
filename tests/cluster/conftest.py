from importlib.util import find_spec

import pytest

from tests.cluster.release import HOLD, scripted
from tests.cluster.stores import REPLICATED, release_with_stores
from tests.prepare import SMALL_IMAGES

collect_ignore = [] if find_spec("inspect_ai") else ["test_inspect.py"]


@pytest.fixture(scope="session")
def replicated():
    """Two replicas with no claim, on real PostgreSQL and S3, which also serve sandboxes."""
    capsules = {
        "worker": scripted("echo $((6 * 7))", answer="It is 42."),
        "holder": scripted(HOLD),
        "checks": {"manifest": {"version": "1.0.0", "sandbox": {"user": "root", "setup": "chown nobody ."}}},
    }
    # The lease is long, since the whole cluster may have a fraction of one core.
    serve = {"sandboxes": True, "drainSeconds": 60, "leaseSeconds": 30, "images": [SMALL_IMAGES["busybox"]]}
    with release_with_stores() as release:
        release.install(**REPLICATED, capsules=capsules, serve=serve, sandbox={"allowRoot": True})
        yield release
