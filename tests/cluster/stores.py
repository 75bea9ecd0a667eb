"""PostgreSQL and SeaweedFS as Pods, and the Secrets that lead a release to them. Run it to build the latter's image."""

import json
import os
import shutil
import tempfile
from base64 import b64encode
from contextlib import contextmanager

from tests.cluster.release import SANDBOX_IMAGE, Release, patiently, run
from tests.prepare import find_program
from tests.support import s3
from tests.support.service_images import POSTGRES

S3_IMAGE = "murmur-test-s3:latest"
PASSWORD = "made-up-password"
DATABASE = {"database": {"secret": "postgres"}}
REPLICATED = DATABASE | {
    "replicas": 2,
    "bucket": {"url": f"s3://{s3.BUCKET}/team", "secret": "s3"},
    "sealKeySecret": "seal",
    "persistence": {"mode": "none"},
}


class Stores:
    """They are in a namespace of their own, since PostgreSQL's image starts as root."""

    def __init__(self, release):
        self._release = release
        self.namespace = f"{release.namespace}-stores"

    def __enter__(self):
        try:
            self._install(self._release)
        except BaseException:
            self.__exit__()
            raise
        return self

    def _install(self, release):
        release.create("Namespace", self.namespace)
        patiently(lambda: release.get("serviceaccounts", "--namespace", self.namespace)["items"])
        password = [{"name": "POSTGRES_PASSWORD", "value": PASSWORD}]
        database = self._start("postgres", 5432, image=POSTGRES, env=password)
        script = 'mkdir /data && cd /data && echo "$0" >s3.json && exec weed "$@" -dir=. -s3.config=s3.json'
        command = ["sh", "-c", script, json.dumps(s3.IDENTITIES), *s3.OPTIONS, "-s3.ip.bind=0.0.0.0"]
        bucket = self._start("s3", 8333, image=S3_IMAGE, command=command)
        release.kubectl("wait", "--namespace", self.namespace, "pods", "--all", "--for=condition=Ready", "--timeout=3m")
        self.bucket = s3.store_at(release.outside("s3", "--namespace", self.namespace))
        release.create(
            "Secret", "postgres", stringData={"url": f"postgresql://postgres:{PASSWORD}@{database}/postgres"}
        )
        release.create("Secret", "s3", stringData=s3.KEYS | {"AWS_ENDPOINT_URL": f"http://{bucket}"})
        release.create(
            "Secret", "seal", stringData={"seal.key": f"ed25519-private:{b64encode(os.urandom(32)).decode()}"}
        )

    def __exit__(self, *_):
        self._release.kubectl("delete", "namespace", self.namespace, "--wait=false")

    def sql(self, query):
        psql = ["psql", "--username=postgres", "--no-align", "--tuples-only", "--command", query]
        return self._release.kubectl("exec", "--namespace", self.namespace, "postgres", "--", *psql).strip()

    def _start(self, name, port, **container):
        """Returns its address, since this cluster has no DNS."""
        probe = {"tcpSocket": {"port": port}, "periodSeconds": 2}
        container |= {"name": name, "imagePullPolicy": "Never", "readinessProbe": probe}
        # With no request it gets next to no CPU on a busy node, and the replicas' leases run out.
        container["resources"] = {"requests": {"cpu": "150m"}}
        pod = {"containers": [container], "terminationGracePeriodSeconds": 1, "enableServiceLinks": False}
        self._release.create("Pod", name, {"app": name}, self.namespace, spec=pod)
        spec = {"type": "NodePort", "selector": {"app": name}, "ports": [{"port": port}]}
        service = self._release.create("Service", name, None, self.namespace, spec=spec)
        return f"{service['spec']['clusterIP']}:{port}"


@contextmanager
def release_with_stores():
    with Release() as release, Stores(release) as release.stores:
        yield release


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as context:
        shutil.copy(find_program("weed"), context)
        dockerfile = f"FROM {SANDBOX_IMAGE}\nCOPY weed /usr/local/bin/"
        run("docker", "build", "--quiet", "--tag", S3_IMAGE, "--file", "-", context, input=dockerfile)
