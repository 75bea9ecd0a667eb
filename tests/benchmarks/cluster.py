"""What a session costs on the test cluster, in time and in memory.

eval "$(tests/cluster/cluster up)" && tests/cluster/images && python -m tests.benchmarks.cluster
"""

import json
import os
import statistics
import time

from tests.cluster.release import HOLD, Release, run, scripted

AT_ONCE = 20
REPEATS = 5


def timed(action):
    start = time.monotonic()
    result = action()
    return time.monotonic() - start, result


def orchestrator_mib(release):
    return int(release.inside("grep", "VmRSS", "/proc/1/status").split()[1]) / 1024


def pods_mib(release):
    """The working set of each session's Pod, by its kubelet's count."""
    pods = json.loads(run("kubectl", "get", "--raw", "/api/v1/nodes/node/proxy/stats/summary"))["pods"]
    ours = [pod for pod in pods if pod["podRef"]["namespace"] == release.sandboxes and "memory" in pod]
    return [pod["memory"]["workingSetBytes"] / 2**20 for pod in ours]


def main():
    with Release() as release:
        capsules = {"worker": scripted("true"), "holder": scripted(HOLD)}
        release.install(capsules=capsules, serve={"idleSeconds": 3, "maxSessions": AT_ONCE + REPEATS})
        print(f"load average: {os.getloadavg()[0]:.1f}, on {os.cpu_count()} cores")
        firsts, laters = [], []
        for _ in range(REPEATS):
            seconds, task = timed(lambda: release.send("worker"))
            firsts.append(seconds)
            laters.append(timed(lambda task=task: release.send("worker", contextId=task["contextId"]))[0])
        print(f"a context's first task: {statistics.median(firsts):.2f} s; its next: {statistics.median(laters):.2f} s")
        print(f"a session of two tasks: {release.inside('du', '-sk', 'workdir').split()[0]} KiB / {REPEATS} on disk")
        time.sleep(5)
        print(f"orchestrator at rest: {orchestrator_mib(release):.0f} MiB")

        start = time.monotonic()
        for _ in range(AT_ONCE):
            release.send("holder", blocking=False)
        release.await_held(AT_ONCE)
        print(f"{AT_ONCE} sessions all in a command: {time.monotonic() - start:.0f} s")
        time.sleep(20)  # the kubelet's counts lag
        print(f"orchestrator then: {orchestrator_mib(release):.0f} MiB")
        print(f"a session's Pod: {statistics.median(pods_mib(release)):.0f} MiB")


if __name__ == "__main__":
    main()
