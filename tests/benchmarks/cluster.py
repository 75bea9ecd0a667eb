"""What sessions cost on the test cluster, with two replicas, PostgreSQL and S3: in CPU seconds, memory and bytes.

eval "$(tests/cluster/cluster up)" && tests/cluster/images && python -m tests.benchmarks.cluster
"""

import json
import os
import statistics
import time
from collections import Counter
from contextlib import contextmanager

from tests.cluster.release import HOLD, on_node, patiently, run, scripted
from tests.cluster.stores import REPLICATED, release_with_stores

AT_ONCE = 40
SESSIONS = 20
TASKS = 200
REST_SECONDS = 30
PARTS = {
    "mur": "replicas",
    "postgres": "database",
    **dict.fromkeys(("kube-apiserver", "etcd", "kube-scheduler", "kube-controller"), "control plane"),
    **dict.fromkeys(("kubelet", "containerd"), "node"),
}


def processes():
    """Yields the part, the CPU seconds and the resident MiB of each process of PARTS, with its ended children."""
    for line in on_node("sh", "-c", "cat /proc/[0-9]*/stat 2>/dev/null; true").splitlines():
        name, _, rest = line.partition("(")[2].rpartition(") ")
        if name in PARTS:
            fields = rest.split()
            seconds = sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")
            yield PARTS[name], seconds, int(fields[21]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def cpu_seconds():
    used = Counter()
    for part, seconds, _ in processes():
        used[part] += seconds
    return used


def replicas_mib():
    return [round(mib) for part, _, mib in processes() if part == "replicas"]


@contextmanager
def cost(title, count, at_rest):
    """Prints the CPU of each of `count` things, beyond what is used at rest. Yields each part's share of a core."""
    before, start, rates = cpu_seconds(), time.monotonic(), Counter()
    yield rates
    after, seconds = cpu_seconds(), time.monotonic() - start
    rates.update({part: (after[part] - before[part]) / seconds for part in after})
    costs = ", ".join(f"{part} {(rates[part] - at_rest[part]) * seconds / count * 1000:.1f}" for part in sorted(rates))
    print(f"{title}, in ms of CPU: {costs} ({seconds:.0f} s at a load average of {os.getloadavg()[0]:.1f})", flush=True)


def timed(action):
    start = time.monotonic()
    action()
    return time.monotonic() - start


def pods_mib(release):
    """The working set of each session's Pod, by its kubelet's count."""
    pods = json.loads(run("kubectl", "get", "--raw", "/api/v1/nodes/node/proxy/stats/summary"))["pods"]
    ours = [pod for pod in pods if pod["podRef"]["namespace"] == release.sandboxes and "memory" in pod]
    return [pod["memory"]["workingSetBytes"] / 2**20 for pod in ours]


def database_bytes(release):
    return int(release.stores.sql("SELECT pg_database_size('postgres')"))


def records(release, count):
    """The bucket's records, once there are that many."""
    while len(found := release.stores.bucket.list("team").collect()) < count:
        time.sleep(1)
    return found


def main():
    with release_with_stores() as release:
        capsules = {"worker": scripted("true"), "holder": scripted(HOLD.replace("sleep 1", "sleep 600"))}
        release.install(**REPLICATED, capsules=capsules, serve={"maxSessions": AT_ONCE})
        for pod in release.orchestrators():  # so that each has loaded all that it needs
            release.at(pod).send("worker")
        records(release, 2)
        with cost("a second at rest", REST_SECONDS, Counter()) as at_rest:
            time.sleep(REST_SECONDS)
        print(f"the replicas at rest: {replicas_mib()} MiB")

        with cost("a session of one task, from its start to its record", SESSIONS, at_rest):
            firsts = [timed(lambda: release.send("worker")) for _ in range(SESSIONS)]
            sizes = [each["size"] for each in records(release, 2 + SESSIONS)]
        print(
            f"a context's first task: {statistics.median(firsts):.2f} s; its record: {statistics.median(sizes)} bytes"
        )

        context, size = release.send("worker")["contextId"], database_bytes(release)
        with cost("a later task", TASKS, at_rest):
            laters = []
            for _ in range(TASKS):
                laters.append(timed(lambda: release.send("worker", contextId=context)))
        grown = (database_bytes(release) - size) // TASKS
        print(f"a later task: {statistics.median(laters):.2f} s, and {grown} bytes in the database")

        patiently(lambda: not release.session_pods())
        print(f"the replicas before {AT_ONCE} sessions: {replicas_mib()} MiB")
        for _ in range(AT_ONCE):
            release.send("holder", blocking=False)
        release.await_held(AT_ONCE)
        with cost("a second of a session that waits for a command", AT_ONCE * REST_SECONDS, at_rest):
            time.sleep(REST_SECONDS)
        print(f"the replicas with them: {replicas_mib()} MiB; a Pod: {statistics.median(pods_mib(release)):.0f} MiB")
        listed = run("kubectl", "get", "--raw", f"/api/v1/namespaces/{release.sandboxes}/pods")
        print(f"a Pod, as the API lists it: {len(listed) // AT_ONCE} bytes")


if __name__ == "__main__":
    main()
