"""The chart, installed in a namespace of its own on the cluster that `make test-cluster` starts."""

import json
import os
import subprocess
import time
import uuid
from copy import copy
from functools import partial
from pathlib import Path

import httpx
import yaml

from tests.support.project import Recorded, bash, merged

ROOT = Path(__file__).parents[2]
CHART = ROOT / "helm" / "murmur"
NODE = "murmur-test-cluster"
SANDBOX_IMAGE = "murmur-test-base:bookworm"
IMAGE = {"repository": "murmur-test-orchestrator", "tag": "latest", "pullPolicy": "Never"}
TOKENS = {"alice": "token-of-alice-0123456789abcdef", "bob": "token-of-bob-0123456789abcdefgh"}
HOLD = "touch /tmp/held; until [ -e /tmp/go ]; do sleep 1; done"


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def on_node(*command):
    return run("docker", "exec", NODE, *command)


def patiently(condition, seconds=180):
    """As `eventually`, for conditions that cost a process each."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still not so after {seconds} s"
        time.sleep(0.5)
    return value


def scripted(*commands, answer="done", **manifest):
    """The values of a capsule that runs each command in a turn of its own."""
    driver = {"artifact": "murmur-driver-script", "config": {"script": "replies/script.yaml"}}
    base = {
        "version": "1.0.0",
        "artifacts": [{"name": "murmur-driver-script", "version": "1.0.0", "runtime": "driver"}],
        "inference": {"driver": driver},
        "capabilities": {"shell": {"allow": ["bash"]}},
        "trace": {"capture": "content"},
    }
    script = yaml.safe_dump([*map(bash, commands), answer])
    return {"manifest": merged(base, manifest), "files": {"replies/script.yaml": script}}


class Release:
    """Entering makes what an operator brings: a namespace, the tokens and a volume. Leaving removes everything."""

    name = "murmur"

    def __init__(self, access_mode="ReadWriteOnce"):
        assert NODE in os.environ.get("KUBECONFIG", ""), "these tests are for `make test-cluster` alone"
        self.namespace = f"chart-{os.urandom(4).hex()}"
        self.sandboxes = f"{self.namespace}-murmur-sandboxes"
        self.chart = CHART
        self._access_mode = access_mode
        self.disk = f"/var/lib/{self.namespace}"
        self.values = {
            "image": IMAGE,
            "sandbox": {"image": SANDBOX_IMAGE, "imagePullPolicy": "Never"},
            "tokensSecret": "callers",
            "serve": {"idleSeconds": 3, "drainSeconds": 5},
            "service": {"type": "NodePort"},
            "persistence": {"storageClass": "", "volumeName": self.namespace, "size": "1Gi"},
        }

    def __enter__(self):
        on_node("mkdir", self.disk)
        here = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]}
        volume = {"capacity": {"storage": "1Gi"}, "accessModes": [self._access_mode], "local": {"path": self.disk}}
        self.create("Namespace", self.namespace)
        self.kubectl("label", "namespace", self.namespace, "pod-security.kubernetes.io/enforce=restricted")
        self.create("Secret", "callers", stringData=TOKENS)
        self.create(
            "PersistentVolume",
            self.namespace,
            spec=volume | {"nodeAffinity": {"required": {"nodeSelectorTerms": [here]}}},
        )
        return self

    def __exit__(self, *_):
        self.kubectl("delete", "pods,deployments", "--all", "--force", "--grace-period=0")
        self.kubectl("delete", "namespace", self.namespace, self.sandboxes, "--ignore-not-found", "--wait=false")
        self.kubectl("delete", "persistentvolume", self.namespace, "--wait=false")
        on_node("rm", "-rf", self.disk)

    def kubectl(self, *arguments, **options):
        return run("kubectl", "--namespace", self.namespace, *arguments, **options)

    def helm(self, *arguments, **options):
        return run("helm", "--namespace", self.namespace, *arguments, **options)

    def create(self, kind, name, labels=None, namespace=None, **fields):
        given = {"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "labels": labels}} | fields
        place = f"--namespace={namespace or self.namespace}"
        return json.loads(self.kubectl("create", place, "--filename=-", "--output=json", input=json.dumps(given)))

    def get(self, *arguments):
        return json.loads(self.kubectl("get", *arguments, "--output=json"))

    def install(self, **values):
        """Or upgrades. `values` are laid over those that it has."""
        self.values = merged(self.values, values)
        self._earlier = {pod["metadata"]["name"] for pod in self.orchestrators()}
        self.helm("upgrade", "--install", self.name, self.chart, "--values=-", input=json.dumps(self.values))
        patiently(self._is_rolled_out)
        self.url = self.outside("murmur")
        patiently(self.is_ready)

    def _is_rolled_out(self):
        """And the old Pods are gone."""
        pods = self.orchestrators()
        staying = [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]
        for status in (pod["status"] for pod in pods if pod["metadata"]["name"] not in self._earlier):
            for container in status.get("initContainerStatuses", []) + status.get("containerStatuses", []):
                assert not container["restartCount"], container["lastState"]
        rollout = self.kubectl("rollout", "status", "deployment/murmur", "--watch=false")
        return "successfully" in rollout and len(staying) == len(pods) == self.values.get("replicas", 1)

    def outside(self, *service):
        """The URL at which this machine reaches a Service's first port."""
        node = self.get("node", "node")["status"]["addresses"][0]["address"]
        return f"http://{node}:{self.get('service', *service)['spec']['ports'][0]['nodePort']}"

    def at(self, pod):
        """This release as one replica answers, through a Service of that Pod's own."""
        name = pod["metadata"]["name"]
        if not self.kubectl("get", "service", name, "--ignore-not-found"):
            self.kubectl("label", "pod", name, f"only={name}")
            spec = {"type": "NodePort", "selector": {"only": name}, "ports": [{"port": 8080}]}
            self.create("Service", name, spec=spec)
        replica = copy(self)
        replica.url = self.outside(name)
        patiently(replica.is_ready)
        return replica

    def is_ready(self):
        try:
            return httpx.get(f"{self.url}/readyz", trust_env=False, verify=False).is_success
        except httpx.TransportError:
            return False

    def orchestrators(self):
        return self.get("pods", "--selector=app.kubernetes.io/component=orchestrator")["items"]

    def orchestrator(self):
        (pod,) = self.orchestrators()
        return pod

    def inside(self, *command):
        return self.kubectl("exec", "deployment/murmur", "--", *command)

    def session_pods(self):
        return {pod["metadata"]["name"]: pod for pod in self.get("pods", "--namespace", self.sandboxes)["items"]}

    def in_session(self, pod, script):
        return self.kubectl("exec", "--namespace", self.sandboxes, pod, "--container=sandbox", "--", "sh", "-c", script)

    def await_held(self, count):
        """The names of the Pods, once that many are in the middle of HOLD."""

        def running():
            names = [name for name, pod in self.session_pods().items() if pod["status"]["phase"] == "Running"]
            return len(names) == count and names

        names = patiently(running)
        for name in names:
            self.in_session(name, "timeout 100 sh -c 'until [ -e /tmp/held ]; do sleep 0.2; done'")
        return names

    def call(self, capsule, method, caller="alice", http=None, **params):
        """On a new connection, unless `http` is a client that keeps one."""
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        headers = {"Authorization": f"Bearer {TOKENS[caller]}"}
        post = http.post if http else partial(httpx.post, trust_env=False, verify=False)  # loading CAs is slow
        return post(f"{self.url}/capsules/{capsule}/", json=request, headers=headers, timeout=200).json()

    def send(self, capsule, *, blocking=True, http=None, **fields):
        parts = [{"kind": "text", "text": "Go."}]
        message = {"kind": "message", "role": "user", "messageId": str(uuid.uuid4()), "parts": parts} | fields
        reply = self.call(capsule, "message/send", http=http, message=message, configuration={"blocking": blocking})
        assert "result" in reply, reply
        return reply["result"]

    def ended(self, capsule, task):
        def final():
            now = self.call(capsule, "tasks/get", id=task["id"])["result"]
            return now["status"]["state"] not in ("submitted", "working") and now

        return patiently(final)

    def session_of(self, task, folder):
        """A copy of its trace, under `folder`."""
        path = Path(self.inside("grep", "-rlF", "--include=trace.jsonl", task["id"], "workdir").strip())
        trace = folder / path
        trace.parent.mkdir(parents=True, exist_ok=True)
        trace.write_text(self.inside("cat", path))
        return Recorded(trace.parent)
