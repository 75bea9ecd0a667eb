"""What the stand-in image runs: Tempo when it is given a config file, and otherwise a little of Grafana."""

import json
import os
import signal
import sys
import time
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import urlopen

import yaml

from tests.support.tempo import Server, Tempo

# As in Tempo, any other key stops the start.
TEMPO_KEYS = {
    "server.http_listen_port",
    "distributor.receivers.otlp.protocols.http.endpoint",
    "ingester.lifecycler.min_ready_duration",
    "ingester.trace_idle_period",
    "ingester.flush_check_period",
    "ingester.max_block_duration",
    "compactor.compaction.block_retention",
    "query_frontend.search.query_ingesters_until",
    "storage.trace.backend",
    "storage.trace.wal.path",
    "storage.trace.wal.ingestion_time_range_slack",
    "storage.trace.local.path",
    "usage_report.reporting_enabled",
}


def flattened(value, above=""):
    if not isinstance(value, dict):
        return {above[1:]: value}
    return {key: leaf for name, inner in value.items() for key, leaf in flattened(inner, f"{above}.{name}").items()}


def tempo(path):
    config = flattened(yaml.safe_load(Path(path).read_text()))
    if unknown := set(config) - TEMPO_KEYS:
        sys.exit(f"failed parsing config: field {unknown.pop()} not found")

    def seconds(key, default):
        text = config.get(key, default)
        return int(text[:-1]) * {"s": 1, "m": 60, "h": 3600}[text[-1]]

    host, port = config.get("distributor.receivers.otlp.protocols.http.endpoint", "localhost:4318").split(":")
    store = Path(config["storage.trace.local.path"])
    store.mkdir(exist_ok=True)
    Tempo(
        (host, int(port)),
        ("0.0.0.0", config["server.http_listen_port"]),
        ready_after=1 + seconds("ingester.lifecycler.min_ready_duration", "15s"),
        search_delay=seconds("ingester.trace_idle_period", "5s") + seconds("ingester.flush_check_period", "10s"),
        slack=min(
            seconds("storage.trace.wal.ingestion_time_range_slack", "2m"),
            seconds("query_frontend.search.query_ingesters_until", "30m"),
        ),
        journal=store / "journal",
    )


def provisioned(kind, key):
    files = [yaml.safe_load(file.read_text()) for file in Path("/etc/grafana/provisioning", kind).glob("*.yaml")]
    return [each for file in files if file["apiVersion"] == 1 for each in file[key]]


def grafana():
    sources = {source["uid"]: source["url"] for source in provisioned("datasources", "datasources")}
    folders = [Path(provider["options"]["path"]) for provider in provisioned("dashboards", "providers")]
    dashboards = [json.loads(file.read_text()) for folder in folders for file in folder.glob("*.json")]

    def answer(request):
        if request.path == "/api/health":
            return 200, {"database": "ok"}
        if os.environ.get("GF_AUTH_ANONYMOUS_ENABLED") != "true":
            return 401, {"message": "Unauthorized"}
        if request.path == "/explore":  # at its strictest, Grafana makes every anonymous user a viewer
            return (200, "Explore") if os.environ.get("GF_USERS_VIEWERS_CAN_EDIT") == "true" else (302, "")
        for dashboard in dashboards:
            if request.path == f"/api/dashboards/uid/{dashboard['uid']}":
                return 200, {"dashboard": dashboard}
        for uid, url in sources.items():
            if request.path.startswith(proxy := f"/api/datasources/proxy/uid/{uid}/"):
                return 200, json.load(urlopen(f"{url}/{request.path.removeprefix(proxy)}?{urlencode(request.query)}"))
        return 404, {"message": "Not found"}

    Server(answer, ("0.0.0.0", 3000))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    if sys.argv[1:]:
        tempo(sys.argv[1].removeprefix("-config.file="))
    else:
        grafana()
    time.sleep(3600)
