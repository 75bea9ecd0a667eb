"""Where Podman's version of Docker's API does something else. These calls block."""

import json
from typing import Any

from docker import APIClient

NO_COPY = ",notmpcopyup"  # without this option, a tmpfs is filled with the files that it was to hide

_CONTROLLERS = {"MemoryLimit": "memory", "SwapLimit": "memory", "PidsLimit": "pids", "CpuCfsQuota": "cpu"}


def abilities(api: APIClient) -> dict[str, bool]:
    """Its `info` denies limits that it has on cgroup v2, and claims some that it ignores when rootless on v1."""
    controllers = json.loads(_get(api, "/libpod/info"))["host"].get("cgroupControllers") or []
    return {ability: controller in controllers for ability, controller in _CONTROLLERS.items()}


def past_events(api: APIClient, container: str, since: int) -> list[dict[str, Any]]:
    """It gives none if `until` has passed, so it is told not to wait for more instead."""
    lines = _get(api, "/events", since=str(since), stream="false", filters=json.dumps({"container": [container]}))
    return [json.loads(line) for line in lines.splitlines()]


def _get(api: APIClient, path: str, **query: str) -> bytes:
    response = api.get(f"{api.base_url}/v{api.api_version}{path}", params=query, timeout=api.timeout)
    response.raise_for_status()
    return response.content
