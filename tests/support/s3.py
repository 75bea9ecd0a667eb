"""A real S3 server: SeaweedFS, on loopback, with made-up keys and no telemetry."""

import json
import subprocess
from contextlib import suppress
from pathlib import Path

import obstore.exceptions
from obstore.store import S3Store

from tests.prepare import find_program
from tests.support.engines import require
from tests.support.project import eventually
from tests.support.servers import free_port

KEYS = {"AWS_ACCESS_KEY_ID": "made-up-key", "AWS_SECRET_ACCESS_KEY": "made-up-secret"}
BUCKET = "records"  # SeaweedFS makes it when an administrator first writes to it
IDENTITIES = {
    "identities": [
        {
            "name": "tests",
            "credentials": [{"accessKey": KEYS["AWS_ACCESS_KEY_ID"], "secretKey": KEYS["AWS_SECRET_ACCESS_KEY"]}],
            "actions": ["Admin", "Read", "Write", "List"],
        }
    ]
}
OPTIONS = [
    *("server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-s3.port.iceberg=0"),
    *("-master.volumeSizeLimitMB=1024", "-volume.max=32", "-volume.minFreeSpace=0", "-volume.preStopSeconds=0"),
    "-master.peers=none",
]


def store_at(endpoint):
    """A client of the bucket, once that takes objects."""
    keys = {name.removeprefix("AWS_").lower(): value for name, value in KEYS.items()}
    options = {"client_options": {"allow_http": True}, "retry_config": {"max_retries": 0}}
    store = S3Store(BUCKET, endpoint=endpoint, **keys, **options)

    def takes_objects():
        with suppress(obstore.exceptions.BaseError, FileNotFoundError):
            return store.put("ready", b"yes")

    for _ in range(2):  # it takes one object at once, and the next only 15 s after its start
        eventually(takes_objects, 120)
    return store


class S3:
    """Runs while it is entered, with its files in `folder`. `env` has the variables that lead a client to it."""

    def __init__(self, folder):
        require(find_program("weed"), "SeaweedFS")
        self.folder = folder
        names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
        self._ports = {name: free_port() for name in names}
        self.port = self._ports["s3.port"]
        self.env = KEYS | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.port}"}

    def __enter__(self):
        (self.folder / "s3.json").write_text(json.dumps(IDENTITIES))
        ports = [f"-{name}={port}" for name, port in self._ports.items()]
        sockets = ["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]
        command = [find_program("weed"), *OPTIONS, *ports, *sockets, "-dir=.", "-s3.config=s3.json"]
        env = dict.fromkeys(("HOME", "TMPDIR"), str(self.folder))
        with (self.folder / "weed.log").open("w") as log:
            self._process = subprocess.Popen(command, cwd=self.folder, env=env, stdout=log, stderr=log)
        try:
            self.store = store_at(self.env["AWS_ENDPOINT_URL"])
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
        for name, port in self._ports.items():  # no option moves these
            Path(f"/tmp/seaweedfs-{name.partition('.')[0]}-grpc-{port}.sock").unlink(missing_ok=True)

    def keys(self, prefix):
        return [each["path"] for each in self.store.list(prefix).collect()]
