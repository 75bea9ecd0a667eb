"""Several servers that share one PostgreSQL database."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor

from tests.a2a.capsules import ASKS, HELD, answer_of, ask, message, note_of, request
from tests.serve.load import Load
from tests.serve.served import TOKENS, attached, files_of, state_of
from tests.support.project import bash, eventually

LEASE = ("--lease-seconds", 5)


def holders(replicas, task):
    """The numbers of the replicas that have started a session for a task's context."""
    started = ([line["context_id"] for line in each.logged("session started")] for each in replicas)
    return [number for number, contexts in enumerate(started) for context in contexts if context == task["contextId"]]


def test_any_replica_takes_any_call_for_a_context(project, replicas):
    project.scripted([ask("Which?"), bash("cp in/this out/"), "thanks", HELD], artifacts=ASKS)
    both = replicas(2)
    here, there = (each.caller("ada") for each in both)
    asking = here.send(blocking=True, messageId="first")
    assert there.get(asking) == there.send(messageId="first") == asking
    done = there.send(blocking=True, taskId=asking["id"], parts=[attached("this", b"one")])
    assert (files_of(done), here.get(done), there.get(done)) == ({"this": b"one"}, done, done)

    streamed = request("message/stream", message=message(kind="message", contextId=done["contextId"]))
    with there.http.stream("POST", there.url, json=streamed) as response:
        events = (json.loads(line[6:])["result"] for line in response.iter_lines() if line.startswith("data: "))
        held = next(events)
        both[0].await_held(held)
        stranger = both[1].caller("bo")
        for method in ("tasks/get", "tasks/cancel", "tasks/resubscribe"):
            assert stranger.call(method, id=held["id"])["error"]["code"] == -32001
        assert stranger.call("message/send", message=message(taskId=held["id"]))["error"]["code"] == -32001
        assert state_of(there.call("tasks/cancel", id=held["id"])["result"]) == "canceled"
        assert state_of([*events][-1]) == "canceled"
    assert holders(both, done) == [0]
    assert there.call("tasks/list")["result"]["totalSize"] == 2
    assert stranger.call("tasks/list")["result"]["totalSize"] == 0


def test_one_message_or_context_that_reaches_every_replica_at_once_is_taken_once(project, replicas):
    project.scripted()
    both = replicas(2)
    callers = [each.caller("ada") for each in both * 3]
    with ThreadPoolExecutor(len(callers)) as threads:
        repeated = list(threads.map(lambda each: each.send(blocking=True, messageId="same"), callers))
        together = list(threads.map(lambda each: each.send(blocking=True, contextId="one"), callers))
    assert {(task["id"], state_of(task)) for task in repeated} == {(repeated[0]["id"], "completed")}
    assert {state_of(task) for task in together} == {"completed"}
    assert sorted(len(session.events("task_start")) for session in project.sessions()) == [1, 6]


def test_a_full_replica_passes_work_on_and_quotas_hold_across_replicas(project, replicas):
    project.scripted([HELD, "done"])
    project.write("tokens", TOKENS | {"ada": f"{TOKENS['ada']} sessions=1"})
    both = replicas(2, "--max-sessions", 1)
    first = both[0].caller("ada").send()
    assert "sessions=1" in note_of(both[1].caller("ada").send())
    second = both[0].caller("bo").send()
    for task in (first, second):
        both[0].await_held(task)
    assert [holders(both, task) for task in (first, second)] == [[0], [1]]
    for each in both:
        assert "limit of sessions" in note_of(each.caller("bo").send())


def test_a_killed_replicas_tasks_fail_after_its_lease_and_its_conversations_go_on(project, replicas):
    project.scripted(["first", HELD], context={"record": True})
    killed, survivor = replicas(2, *LEASE)
    finished = killed.caller("ada").send(blocking=True, contextId="one")
    running = killed.caller("ada").send(contextId="one", messageId="second")
    killed.await_held(running)
    ada = survivor.caller("ada")
    ada.until(running, "working")  # the database may learn that later than the sandbox
    killed.process.kill()
    killed.process.wait()

    early = ada.http.post(ada.url, json=request("message/send", message=message(contextId="one")))
    assert (early.status_code, early.headers["retry-after"], state_of(ada.get(running))) == (503, "1", "working")
    failed = ada.send(blocking=True, messageId="second")
    assert (failed["id"], note_of(failed)) == (running["id"], "the server died before it ended")
    assert ada.get(finished) == finished
    session = survivor.session_of(ada.send(blocking=True, contextId="one"))
    assert len(session.event("inference")["message_ids"]) == 3
    assert not (project.home / ".murmur/conversations").exists()


def test_a_replica_that_was_frozen_past_its_lease_stops_its_sessions_and_changes_no_result(project, replicas):
    project.scripted([HELD, "done"])
    frozen, other = replicas(2, *LEASE)
    running, waiting = (frozen.caller("ada").send() for _ in range(2))
    sessions = [frozen.await_held(task) for task in (running, waiting)]
    frozen.process.send_signal(signal.SIGSTOP)
    try:
        frozen.release(running)
        ada = other.caller("ada")
        assert ada.http.post(ada.url, json=request("tasks/cancel", id=waiting["id"])).status_code == 503
        failed = ada.until(running, "failed")
    finally:
        frozen.process.send_signal(signal.SIGCONT)
    eventually(lambda: frozen.logged("the lease is held again"))
    eventually(lambda: not any(map(project.sandboxes_of, sessions)))
    assert frozen.caller("ada").get(running) == failed
    ends = [line for each in (frozen, other) for line in each.logged() if line["message"].startswith("task ")]
    assert sorted(line["task_id"] for line in ends) == [running["id"], waiting["id"]]
    frozen.await_held(frozen.caller("ada").send())


def test_a_draining_replica_finishes_its_tasks_and_hands_over_all_new_ones(project, replicas):
    project.scripted([HELD, "done"])
    both = draining, other = replicas(2, "--drain-seconds", 100)
    running = draining.caller("ada").send(contextId="one")
    draining.await_held(running)
    draining.process.terminate()
    eventually(lambda: draining.http.get("/readyz").status_code == 503)
    assert draining.http.get("/healthz").headers["connection"] == "close"
    fresh = draining.caller("ada").send()
    with ThreadPoolExecutor() as threads:
        following = threads.submit(other.caller("ada").send, contextId="one")
        draining.await_held(fresh)
        draining.release(running)
        other.await_held(following.result())
    assert draining.process.wait(timeout=60) == 0
    assert answer_of(other.caller("ada").get(running)) == "done"
    assert [holders(both, task) for task in (fresh, running)] == [[1], [0, 1]]
    for task in (fresh, following.result()):
        other.release(task)


def test_a_long_call_outlasts_a_drain_or_is_told_to_come_again(project, replicas):
    project.scripted([HELD, "done"])
    draining, other = replicas(2, "--drain-seconds", 3)
    running = draining.caller("ada").send(contextId="one")
    draining.await_held(running)
    draining.process.terminate()
    eventually(lambda: draining.http.get("/readyz").status_code == 503)
    direct, sent = draining.caller("ada"), request("message/send", message=message(), configuration={"blocking": True})
    with ThreadPoolExecutor() as threads:
        relayed = threads.submit(direct.http.post, direct.url, json=sent)
        following = threads.submit(other.caller("ada").send, blocking=True, contextId="one")
        assert draining.process.wait(timeout=60) == 0
        assert (relayed.result().status_code, "retry-after" in relayed.result().headers) == (503, True)
        eventually(lambda: len(other.logged("session started")) == 2)
        for task in other.caller("ada").call("tasks/list")["result"]["tasks"]:
            if task["id"] != running["id"]:
                other.release(task)
        assert answer_of(following.result()) == "done"
    assert answer_of(other.caller("ada").call("message/send", **sent["params"])["result"]) == "done"


def test_without_the_database_work_is_refused_until_it_is_back_and_no_result_is_lost(project, replicas, postgres):
    project.scripted([HELD, "done"])
    (patient,) = replicas(1, "--lease-seconds", 120)
    ada = patient.caller("ada")
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(patient.caller("ada").send, blocking=True)
        (task,) = eventually(lambda: ada.call("tasks/list")["result"]["tasks"])
        session = patient.await_held(task)
        postgres.stop()
        for call in (request("message/send", message=message()), request("tasks/get", id=task["id"])):
            refused = ada.http.post(ada.url, json=call)
            assert (refused.status_code, "cannot reach its database" in refused.text) == (503, True)
            assert str(postgres.port) not in refused.text
        eventually(lambda: patient.http.get("/readyz").status_code == 503)
        patient.release(task)
        eventually(lambda: session.events("task_end"))
        assert (patient.http.get("/healthz").status_code, waiting.done()) == (200, False)
        postgres.start()
        assert answer_of(waiting.result()) == "done"
    eventually(lambda: patient.http.get("/readyz").status_code == 200, 10)
    patient.await_held(ada.send())


def test_a_long_outage_ends_the_sessions_and_the_replicas_recover(project, replicas, postgres):
    project.scripted([HELD, "done"])
    both = first, second = replicas(2, *LEASE)
    finishing, running = (first.caller("ada").send() for _ in range(2))
    sessions = [first.await_held(task) for task in (finishing, running)]
    postgres.stop("immediate")
    first.release(finishing)
    eventually(lambda: not any(map(project.sandboxes_of, sessions)))
    postgres.start()
    eventually(lambda: all(each.http.get("/readyz").status_code == 200 for each in both))
    ada = second.caller("ada")
    assert (answer_of(ada.get(finishing)), "lost its database" in note_of(ada.get(running))) == ("done", True)
    second.await_held(ada.send(contextId=running["contextId"]))


def test_under_load_every_accepted_task_ends_once_though_one_replica_is_killed_and_another_drained(project, replicas):
    Load.write_capsule(project)
    load = Load(project, replicas(3, *LEASE, "--drain-seconds", 60))
    assert load.run(tasks=90, clients=6).problems == []
