"""What a token may use, how much of it, and changes to the tokens of a running server."""

import os
import re
from datetime import UTC, datetime, timedelta

import pytest

from murmur import MurError, Sandbox
from tests.a2a.capsules import HELD, note_of, request
from tests.serve.served import TOKENS, state_of
from tests.support.project import Project, bash, eventually


def limit(project, limits):
    project.write("tokens", TOKENS | {"ada": f"{TOKENS['ada']} {limits}"})


def status_for(served, token, capsule="tester"):
    headers = {"authorization": f"Bearer {token}"}
    return served.http.post(f"/capsules/{capsule}/", json=request("tasks/list"), headers=headers).status_code


def test_a_token_opens_only_the_capsules_that_it_names(project, server):
    for name in ("left", "right"):
        Project(project.folder / name, project.home).scripted(name=name)
    project.write("secret/ada", "token-of-ada\r\ncapsules=left,gone\r\n")
    project.write("secret/bo", "token-of-bo")
    served = server("--tokens", "secret", paths=["left", "right"])
    statuses = [status_for(served, token, capsule) for token in TOKENS.values() for capsule in ("left", "right")]
    assert statuses == [200, 403, 200, 200]
    assert [line["capsules"] for line in served.logged("a token names capsules that are not served")] == [["gone"]]
    refused = project.mur("send", f"{served.url}/capsules/right", "Go.", env={"MURMUR_A2A_TOKEN": TOKENS["ada"]})
    assert (refused.returncode, "may not use the capsule right" in refused.stderr) == (1, True)


def test_tokens_are_reread_and_a_bad_entry_admits_nobody(project, server):
    project.scripted()
    served = server("--tokens", "tokens")

    def becomes(text, expected):
        project.write("tokens", text)
        eventually(lambda: [status_for(served, token) for token in (*TOKENS.values(), "new")] == expected)

    becomes("ada: 'new' sessions=3  # ada's\nbo: token-of-bo # a laptop\n", [401, 200, 200])
    becomes("ada: new sessions=many\nbo: token-of-bo\n", [401, 200, 401])
    becomes("# nobody\n", [401, 401, 401])
    becomes(TOKENS, [200, 200, 401])
    (project.folder / "tokens").unlink()
    eventually(lambda: status_for(served, TOKENS["ada"]) == 401)
    assert len([line for line in served.logged() if "tokens:1: sessions takes" in line["message"]]) == 1
    assert "token-of" not in str(served.logged())


def test_a_sandbox_outlasts_a_mistake_in_the_tokens(project, in_project, server):
    project.scripted()
    project.write("folder/kept", "")
    served = server("--tokens", "tokens", "--sandboxes")
    with Sandbox(url=served.url, token=TOKENS["ada"], workdir="folder", lifetime=9) as box:
        box.exec("echo work > result")
        limit(project, "session=2")
        eventually(lambda: len(served.logged("request refused")) > 1)
        limit(project, "sessions=2")
        assert box.exec("cat result").stdout == "work\n"
    assert (project.folder / "folder/result").read_text() == "work\n"


def test_tokens_from_a_pipe_are_kept(project, server):
    project.scripted()
    os.mkfifo(project.folder / "pipe")
    project.launcher = ["sh", "-c", 'cat tokens > pipe & exec "$@"', "sh", *project.launcher]
    served = server("--tokens", "pipe", "--idle-seconds", 1)
    served.caller("ada").send(blocking=True)
    eventually(lambda: served.logged("session ended"))  # by now, a file would have been read again
    assert status_for(served, TOKENS["ada"]) == 200


@pytest.mark.usefixtures("each_database")
def test_busy_sessions_count_against_a_quota_and_idle_ones_give_way(project, server):
    project.scripted([HELD, "done", "again"])
    limit(project, "sessions=1")
    served = server("--tokens", "tokens")
    ada, bo = served.caller("ada"), served.caller("bo")
    first, queued = ada.send(contextId="one"), ada.send(contextId="one")
    refused = ada.send(contextId="two", messageId="later")
    assert (state_of(queued), state_of(refused), state_of(bo.send())) == ("submitted", "rejected", "submitted")
    assert re.search(r"sessions=1.*try again when", note_of(refused))

    served.release(first)
    ada.until(queued, "completed")
    served.await_held(ada.send(contextId="two", messageId="later"))
    eventually(lambda: not project.sandboxes_of(served.session_of(first)))


@pytest.mark.usefixtures("each_database")
def test_the_days_tokens_stop_a_running_task_and_refuse_the_next_even_after_a_restart(project, server):
    project.scripted([bash("true"), bash("true"), "done"])
    limit(project, "daily-tokens=1")
    served = server("--tokens", "tokens")
    stopped = served.caller("ada").send(blocking=True)
    assert (state_of(stopped), len(served.session_of(stopped).events("inference"))) == ("failed", 1)
    assert state_of(served.caller("bo").send(blocking=True)) == "completed"
    served.stop()

    ada = (again := server("--tokens", "tokens", "--sandboxes")).caller("ada")
    attempt = ada.http.post(f"{again.url}/sandboxes", json={"attempt": {"task": "Go."}})
    assert (attempt.status_code, int(attempt.headers["retry-after"]) <= 86401) == (429, True)
    refused = ada.send()
    assert state_of(refused) == "rejected"
    for task in (stopped, refused):
        when = datetime.fromisoformat(re.search(r"daily-tokens=1; try again at (\S+Z)", note_of(task))[1])
        assert timedelta() < when - datetime.now(UTC) <= timedelta(days=1)
    limit(project, "daily-tokens=1_000_000")
    eventually(lambda: state_of(ada.send(blocking=True)) == "completed")


def test_a_templates_sandboxes_are_counted_and_a_lost_one_does_not_lose_its_work_silently(project, in_project, server):
    project.write("murmur.yaml", {"name": "tester", "version": "1"})
    project.write("folder/kept", "")
    served = server("--sandboxes")
    box = Sandbox(url=served.url, workdir="folder", lifetime=3).start()
    assert served.gauge("sessions") == 1
    box.exec("echo work > result")
    served.process.kill()
    with pytest.raises(MurError):
        box.exec("true")
    with pytest.raises(MurError, match="last changes may be missing"):
        box.close()
