"""Several replicas on Pods, with real PostgreSQL and S3."""

import json
import time

import httpx
import pytest

from murmur import Sandbox
from tests.a2a.capsules import answer_of
from tests.cluster.load import load
from tests.cluster.release import TOKENS, Release, on_node, patiently, scripted
from tests.cluster.stores import DATABASE, REPLICATED, Stores, release_with_stores
from tests.prepare import SMALL_IMAGES
from tests.serve.served import state_of

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(900)]


@pytest.fixture
def release(replicated):
    patiently(lambda: is_whole(replicated) and not replicated.session_pods())
    return replicated


def is_whole(release):
    return release.get("deployment", "murmur")["status"].get("readyReplicas") == 2


def pulled(project, release, task):
    """The session of a task, once `mur trace pull` has it."""

    def found():
        done = project.mur("trace", "pull", release.url, env={"MURMUR_A2A_TOKEN": TOKENS["alice"]})
        assert done.returncode == 0, done.stderr
        return next((each for each in project.sessions() if task["id"] in str(each.events("task_start"))), None)

    return patiently(found, 60)


def signal(pod, name):
    container = pod["status"]["containerStatuses"][0]["containerID"].split("://")[1]
    on_node("ctr", "-n", "k8s.io", "tasks", "kill", f"--signal={name}", container)


def test_helm_test_checks_capsules_and_bare_templates(release):
    said = release.helm("test", release.name, "--logs")

    assert "worker is served, and needs a token" in said
    assert "checks is served, and needs a token" in said


def test_a_sandbox_with_a_listed_image_is_reached_through_either_replica_and_leaves_a_record(release, project):
    first, second = (release.at(pod).url for pod in release.orchestrators())
    token = TOKENS["alice"]

    with Sandbox(url=first, token=token, template="worker", image=SMALL_IMAGES["busybox"]) as box:
        box.write_file("note", "hello")
        session_id = box.session_id
        box.detach()
    with Sandbox(url=second, token=token, attach=session_id) as again:
        assert again.read_file("note") == b"hello"

    patiently(lambda: not project.mur("trace", "pull", second, session_id, env={"MURMUR_A2A_TOKEN": token}).returncode)
    assert project.sessions()[0].events("file_transfer")


def test_an_upgrade_under_load_refuses_no_call_and_loses_no_record(release, project):
    old = {pod["metadata"]["name"] for pod in release.orchestrators()}
    key = release.inside("mur", "trace", "key").strip()

    with load(release, "worker", callers=4) as outcomes:
        patiently(lambda: len(outcomes) >= 8)
        release.install(capsules={"worker": scripted("echo $((6 * 7))", answer="It is still 42.")})
        so_far = len(outcomes)
        patiently(lambda: len(outcomes) >= so_far + 8)

    print(f"{len(outcomes)} tasks")
    assert not old & {pod["metadata"]["name"] for pod in release.orchestrators()}
    assert [each for each in outcomes if isinstance(each, Exception) or state_of(each) != "completed"] == []
    assert (answer_of(outcomes[0]), answer_of(outcomes[-1])) == ("It is 42.", "It is still 42.")
    assert answer_of(release.ended("worker", outcomes[0])) == "It is 42."

    def unrecorded():
        pulled(project, release, outcomes[0])
        ended = [event["task_id"] for session in project.sessions() for event in session.events("task_end")]
        assert len(ended) == len(set(ended))
        return {task["id"] for task in outcomes} - set(ended)

    patiently(lambda: not unrecorded(), 60)
    for session in (pulled(project, release, outcomes[0]), pulled(project, release, outcomes[-1])):
        assert project.mur("trace", "verify", session.id, "--key", key).returncode == 0
    theirs = project.mur("trace", "pull", release.url, "--json", env={"MURMUR_A2A_TOKEN": TOKENS["bob"]})
    assert json.loads(theirs.stdout)["pulled"] + json.loads(theirs.stdout)["present"] == []


@pytest.mark.parametrize("fault", ["SIGKILL", "SIGSTOP"])
def test_a_dead_replicas_pods_go_once_its_lease_has_run_out_and_the_others_stay(release, project, fault):
    """A frozen replica is the harder case: its Pods go on running, and it wakes up afterwards."""
    replicas = release.orchestrators()
    doomed, spared = (release.at(pod).send("holder", blocking=False) for pod in replicas)
    release.await_held(2)
    dead = release.stores.sql(f"SELECT id FROM replicas WHERE address = '{replicas[0]['status']['podIP']}:8080'")
    owners = {name: pod["metadata"]["labels"]["murmur.replica"] for name, pod in release.session_pods().items()}
    (its_pod,), (other_pod,) = ([name for name in owners if (owners[name] == dead) is its] for its in (True, False))

    signal(replicas[0], fault)
    try:
        # The node, the database and this test have one clock.
        expires = float(release.stores.sql(f"SELECT expires FROM replicas WHERE id = '{dead}'"))
        assert time.time() < expires - 5, "too late to tell"
        patiently(
            lambda: (pod := release.session_pods().get(its_pod)) is None or "deletionTimestamp" in pod["metadata"]
        )
        assert time.time() > expires
        survivor = release.at(replicas[1])
        assert state_of(survivor.ended("holder", doomed)) == "failed"
    finally:
        if fault == "SIGSTOP":
            signal(replicas[0], "SIGCONT")

    release.in_session(other_pod, "touch /tmp/go")
    assert state_of(survivor.ended("holder", spared)) == "completed"
    patiently(lambda: is_whole(release) and release.is_ready())
    assert state_of(release.at(replicas[0]).ended("holder", doomed)) == "failed"
    assert pulled(project, release, doomed)


def test_a_new_caller_is_let_in_with_no_restart(release):
    def status():
        return httpx.get(f"{release.url}/records", headers={"authorization": "Bearer token-of-cy"}, trust_env=False)

    before = release.orchestrators()
    assert status().status_code == 401

    release.kubectl("patch", "secret", "callers", "--patch", json.dumps({"stringData": {"cy": "token-of-cy"}}))
    release.kubectl("annotate", "pods", "--all", "nudge=1")  # or the kubelet takes a minute or two

    patiently(lambda: all(status().is_success for _ in range(10)))
    assert [pod["status"] for pod in release.orchestrators()] == [pod["status"] for pod in before]


def test_a_release_with_one_server_keeps_its_claim_and_its_tasks_on_the_way_to_several():
    with release_with_stores() as release:
        release.install(capsules={"worker": scripted("true", answer="First.")})
        task = release.send("worker")
        single = release.values

        with pytest.raises(AssertionError, match="this release keeps its tasks on its claim"):
            release.install(**REPLICATED)
        release.values = single
        release.install(**DATABASE, sealKeySecret="seal")
        release.install(**REPLICATED)

        assert answer_of(release.ended("worker", task)) == "First."
        assert answer_of(release.send("worker", contextId=task["contextId"])) == "First."
        assert release.get("persistentvolumeclaim", "murmur")["status"]["phase"] == "Bound"
        assert on_node("grep", "-rlF", "--include=trace.jsonl", task["id"], release.disk)

        staying = {pod["metadata"]["name"] for pod in release.orchestrators()}
        release.install(autoscaling={"enabled": True})
        assert {pod["metadata"]["name"] for pod in release.orchestrators()} == staying


def test_replicas_on_a_shared_claim_need_no_bucket_and_have_one_seal_key(project):
    with Release("ReadWriteMany") as release, Stores(release):
        on_node("chown", "10001", release.disk)
        release.install(
            **REPLICATED | {"bucket": None, "persistence": {"mode": "shared"}}, capsules={"worker": scripted("true")}
        )
        task = release.send("worker")

        release.install(podLabels={"round": "second"})

        session = pulled(project, release, task)
        for pod in release.orchestrators():
            key = release.kubectl("exec", pod["metadata"]["name"], "--", "mur", "trace", "key").strip()
            assert project.mur("trace", "verify", session.id, "--key", key).returncode == 0
