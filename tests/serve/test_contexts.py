"""Contexts, their sessions, and the limits on both."""

import subprocess

import pytest

from tests.a2a.capsules import ASKS, HELD, answer_of, ask, message, note_of
from tests.serve.served import attached, files_of, state_of
from tests.support.project import Project, bash, eventually


@pytest.mark.usefixtures("each_database")
def test_a_context_keeps_its_files_and_history_and_shares_neither(project, server):
    project.scripted([bash("echo x >> tally; cp tally out/"), "done"])
    served = server("--tokens", "tokens")
    ada, bo = served.caller("ada"), served.caller("bo")
    first, second, other = (ada.send(blocking=True, contextId=name) for name in ("one", "one", "two"))
    theirs = bo.send(blocking=True, contextId="one")

    tasks = (first, second, other, theirs)
    assert [files_of(task)["tally"].count(b"x") for task in tasks] == [1, 2, 1, 1]
    assert len({served.session_of(task).id for task in tasks}) == 3
    assert [len(event["message_ids"]) for event in served.session_of(first).events("inference")] == [1, 3, 5, 7]
    assert served.session_of(theirs).event("a2a_task_received")["caller"] == "bo"


@pytest.mark.usefixtures("each_database")
def test_a_caller_finds_only_its_own_tasks(project, server):
    project.scripted([HELD, "done"])
    served = server("--tokens", "tokens")
    ada, bo = served.caller("ada"), served.caller("bo")
    task = ada.send(messageId="same")
    for method in ("tasks/get", "tasks/cancel", "tasks/resubscribe"):
        assert bo.call(method, id=task["id"])["error"]["code"] == -32001
    assert bo.call("message/send", message=message(taskId=task["id"]))["error"]["code"] == -32001
    assert (bo.call("tasks/list")["result"]["totalSize"], ada.call("tasks/list")["result"]["totalSize"]) == (0, 1)
    assert ada.send(messageId="same")["id"] == task["id"] != bo.send(messageId="same")["id"]


@pytest.mark.usefixtures("each_database")
def test_each_capsule_has_its_own_path_card_and_tasks(project, server):
    for name in ("left", "right"):
        Project(project.folder / name, project.home).scripted([f"I am {name}"], name=name)
    served = server("--public-url", "https://agents.test/team/", paths=["left", "right/murmur.yaml"])
    left, right = served.caller(capsule="left"), served.caller(capsule="right")
    right.url = right.url.rstrip("/")
    task = left.send(blocking=True)
    assert (answer_of(task), answer_of(right.send(blocking=True))) == ("I am left", "I am right")
    assert right.call("tasks/get", id=task["id"])["error"]["code"] == -32001
    card = served.http.get("/capsules/right/.well-known/agent-card.json").json()
    assert (card["name"], card["url"]) == ("right", "https://agents.test/team/capsules/right/")
    assert [served.http.post(path, json={}).status_code for path in ("/", "/left", "/capsules/up/")] == [404] * 3


@pytest.mark.usefixtures("each_database")
def test_an_idle_session_ends_and_its_context_can_go_on_in_a_new_one(project, server):
    project.scripted()
    served = server("--idle-seconds", 1)
    caller = served.caller()
    task = caller.send(blocking=True)
    eventually(lambda: served.logged("session ended"))
    session = served.session_of(task)
    assert session.event("session_end")["exit_status"] == "ok"
    assert not project.sandboxes_of(session)
    assert caller.get(task) == task
    assert served.session_of(caller.send(blocking=True, contextId=task["contextId"])) != session


def test_a_capsule_that_says_exit_has_a_session_for_each_task(project, server):
    project.scripted([bash("echo made > out/file"), "done"], lifecycle={"after_task": "exit"})
    served = server()
    tasks = [served.caller().send(blocking=True, contextId="one") for _ in range(2)]
    assert [files_of(task) for task in tasks] == [{"file": b"made\n"}] * 2
    assert len(project.sessions()) == 2


def test_beyond_the_limits_a_message_is_rejected_and_an_idle_session_makes_room(project, server):
    project.scripted([HELD, "done"], lifecycle={"queue_depth": 1})
    served = server("--max-sessions", 1)
    caller = served.caller()
    running, queued, third = (caller.send(contextId="one") for _ in range(3))
    elsewhere = caller.send(messageId="again")
    assert (state_of(third), note_of(third)) == ("rejected", "the queue is full")
    assert state_of(elsewhere) == "rejected"
    assert "limit of sessions (1)" in note_of(elsewhere)

    assert state_of(caller.call("tasks/cancel", id=queued["id"])["result"]) == "canceled"
    served.release(running)
    session = served.session_of(queued)
    eventually(lambda: len(session.events("task_end")) == 2)
    assert [event["exit_status"] for event in session.events("task_end")] == ["ok", "canceled"]
    served.await_held(eventually(lambda: state_of(task := caller.send(messageId="again")) != "rejected" and task))
    assert not project.sandboxes_of(session)


@pytest.mark.usefixtures("each_database")
def test_ids_may_hold_any_text_and_tasks_are_listed_by_page_state_and_context(project, server):
    project.scripted([bash("echo made > 'out/a\\b'"), "done"])
    caller, odd = server().caller(), ["a\0b", "a\\0b", "'; --ü"]
    sent = [caller.send(blocking=True, contextId=name, messageId=name) for name in odd]
    assert [caller.send(messageId=name) for name in odd] == sent
    assert files_of(caller.get(sent[0])) == {"a\\b": b"made\n"}
    assert caller.call("tasks/get", id="\0")["error"]["code"] == -32001

    def listed(**query):
        page = caller.call("tasks/list", **query)["result"]
        return [each["contextId"] for each in page["tasks"]], page["totalSize"], page["nextPageToken"]

    first, total, token = listed(pageSize=2, status="completed")
    assert (first, total, listed(pageSize=2, pageToken=token)) == (odd[:0:-1], 3, (odd[:1], 3, ""))
    assert (listed(contextId=odd[0]), listed(status="failed")) == ((odd[:1], 1, ""), ([], 0, ""))


def test_twenty_contexts_work_at_once(project, server):
    project.scripted([HELD, "done"])
    served = server()
    caller = served.caller()
    tasks = [caller.send() for _ in range(20)]
    assert len({served.await_held(task).id for task in tasks}) == 20
    for task in tasks:
        served.release(task)
    for task in tasks:
        caller.until(task, "completed")


@pytest.mark.usefixtures("each_database")
def test_a_question_is_answered_with_a_file_or_times_out(project, server):
    project.scripted([ask("Which?"), bash("cp in/this out/"), "thanks"], artifacts=ASKS)
    caller = server("--idle-seconds", 3).caller()
    answered, ignored = caller.send(blocking=True), caller.send()
    assert (state_of(answered), note_of(answered)) == ("input-required", "Which?")
    reply = caller.send(blocking=True, taskId=answered["id"], parts=[attached("this", b"one")])
    assert (reply["id"], files_of(reply)) == (answered["id"], {"this": b"one"})
    assert "3 s" in note_of(caller.until(ignored, "failed"))


def test_a_sandbox_that_dies_fails_only_its_own_context(project, server):
    project.use_engine("docker")
    project.scripted([HELD, "done"])
    served = server()
    caller = served.caller()
    doomed, queued, spared = caller.send(contextId="one"), caller.send(contextId="one"), caller.send()
    session = served.await_held(doomed)
    (container,) = project.sandboxes_of(session)
    subprocess.run(["docker", "kill", container["Id"]], check=True, capture_output=True)
    assert "sandbox" in note_of(caller.until(doomed, "failed"))
    caller.until(queued, "failed")
    assert [event["exit_status"] for event in session.events("task_end")] == ["failed", "failed"]
    for task in (spared, caller.send(contextId="one")):
        served.release(task)
        caller.until(task, "completed")


@pytest.mark.usefixtures("each_database")
def test_a_session_that_cannot_start_fails_its_task_with_the_cause(project, server):
    project.scripted()
    caller = server("--max-sessions", 1).caller()
    (project.folder / "script.yaml").unlink()
    task = caller.send(blocking=True)
    assert state_of(task) == "failed"
    assert "script.yaml" in note_of(task)
    project.scripted()
    assert state_of(caller.send(blocking=True)) == "completed"


@pytest.mark.parametrize("engine", ["docker", "bubblewrap"])
def test_capsules_and_tokens_may_be_mounted_as_kubernetes_does_it(project, server, engine):
    project.use_engine(engine)
    Project(project.folder / "capsule/..2026", project.home).scripted([bash("true"), "done"])
    project.write("secret/..2026/ada", "token-of-ada\n")
    for folder in (project.folder / "capsule", project.folder / "secret"):
        (folder / "..data").symlink_to("..2026")
        for file in (folder / "..2026").iterdir():
            (folder / file.name).symlink_to(f"..data/{file.name}")
    before = sorted((project.folder / "capsule").rglob("*"))

    served = server("--tokens", "secret", "--sessions", "traces", "--engine", engine, paths=["capsule"])
    session = served.session_of(served.caller("ada").send(blocking=True))
    assert sorted((project.folder / "capsule").rglob("*")) == before
    served.stop()
    assert (session.folder.parent.name, session.exit_codes) == ("traces", [0])
    assert session.id in project.mur("trace", "show", "--workdir", "traces").stdout
