"""Any replica answers for a sandbox, and only to its caller."""

from itertools import cycle

import httpx

from murmur import Sandbox
from tests.remote.conftest import proxy, refused
from tests.serve.conftest import replicas, server  # noqa: F401
from tests.serve.served import TOKENS
from tests.support.project import eventually


def test_a_sandbox_is_used_through_each_replica_in_turn_and_starts_where_there_is_room(in_project, replicas, serve):  # noqa: F811
    in_project.use_engine("bubblewrap")
    in_project.write("murmur.yaml", {"name": "plain", "version": "1"})
    one, other = replicas(2, "--sandboxes", "--max-sessions", 1)
    targets, data = cycle([one.url, other.url]), bytes(range(256)) * 12_000
    balancer = serve(proxy(lambda: next(targets)))
    with Sandbox(url=one.url, token=TOKENS["ada"]) as first:
        with Sandbox(url=one.url, token=TOKENS["ada"]) as second:
            assert [len(each.logged("sandbox started")) for each in (one, other)] == [1, 1]
            assert second.exec("cat", input=data).stdout_bytes == data
        for each in (one, other):
            with refused("E-API-006", "there is no sandbox"):
                Sandbox(url=each.url, token=TOKENS["bo"], attach=first.session_id).start()
        box = Sandbox(url=f"http://127.0.0.1:{balancer.port}", token=TOKENS["ada"], attach=first.session_id).start()
        box.write_file("big", data)
        box.spawn("python3 -m http.server 8000")
        assert httpx.get(f"{box.expose(8000)}/big", trust_env=False, timeout=60).content == data
        box.detach()
    assert eventually(lambda: one.logged("sandbox ended"))
