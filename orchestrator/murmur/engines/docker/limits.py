"""Translates a spec's resource limits into Docker's settings."""

import os
from pathlib import Path
from typing import Any

from murmur.engines.contract import Spec
from murmur.engines.docker.daemon import Daemon
from murmur.errors import Notice, Notify

_CPU_PERIOD = 100_000  # microseconds; unlike NanoCpus, a quota may exceed the machine's cores


def limit_options(daemon: Daemon, spec: Spec, notify: Notify) -> dict[str, Any]:
    """The `HostConfig` fields for the limits. Warns of each limit that this daemon cannot apply."""
    limits = spec.limits
    memory = {"Memory": limits.memory_bytes}
    if daemon.info.get("SwapLimit"):
        memory["MemorySwap"] = limits.memory_bytes
    cpu = {"CpuPeriod": _CPU_PERIOD, "CpuQuota": limits.cpu_percent * _CPU_PERIOD // 100}
    # Outside gVisor, the limit counts gVisor's own threads, several for each process, and reaching it is fatal.
    # So the runtime applies the limit inside, and this one is only a backstop.
    tasks = 4 * limits.processes + 1024 if daemon.uses_gvisor(spec.runtime) else limits.processes
    options: dict[str, Any] = {}
    unapplied = []
    for key, feature, wanted in (
        ("cgroup_memory_bytes", "MemoryLimit", memory),
        ("cgroup_pids_max and max_processes", "PidsLimit", {"PidsLimit": tasks}),
        ("cgroup_cpu_percent", "CpuCfsQuota", cpu),
    ):
        if daemon.info.get(feature):
            options |= wanted
        else:
            unapplied.append(key)
    can_throttle = daemon.shares_kernel and not daemon.has_security_option("rootless")
    if device := can_throttle and _disk_of(spec.disk):
        rate = [{"Path": device, "Rate": limits.io_bytes_per_sec}]
        options |= {"BlkioDeviceReadBps": rate, "BlkioDeviceWriteBps": rate}
    elif "cgroup_io_bytes_per_sec" in limits.written:  # its default would warn on every Mac, in every run
        unapplied.append("cgroup_io_bytes_per_sec")
    for key in unapplied:
        notify(Notice("warning", f"this Docker daemon cannot apply {key} of capabilities.resources"))
    return options


def _disk_of(path: Path) -> str | None:
    """The device of the whole disk that holds a path, since the kernel does not throttle a partition."""
    if os.path.exists("/.dockerenv"):  # the daemon's /dev is not the one that we see
        return None
    number = path.stat().st_dev
    block = Path(f"/sys/dev/block/{os.major(number)}:{os.minor(number)}").resolve()
    device = Path("/dev", (block.parent if (block / "partition").exists() else block).name)
    return str(device) if device.is_block_device() else None
