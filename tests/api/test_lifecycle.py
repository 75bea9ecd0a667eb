"""How a sandbox starts and ends, from blocking and from async code."""

import asyncio
import inspect
import os
import pickle
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

import murmur
from murmur import AsyncSandbox, MurError, Sandbox
from tests.api.conftest import SERVED, local_only, on_one_engine, recorded
from tests.support.engines import containers_of, processes_of
from tests.support.folders import git
from tests.support.project import eventually

ONE_ENGINE = pytest.mark.parametrize("engine", ["bubblewrap"])
LOCAL_ENGINES = pytest.mark.parametrize("engine", ["docker", "bubblewrap"])
LOCAL_AND_SERVED = pytest.mark.parametrize("engine", ["docker", "bubblewrap", SERVED], indirect=True)


def calls_on(box):
    return [
        lambda: box.exec("true"),
        lambda: box.spawn("true"),
        lambda: box.read_file("a"),
        lambda: box.write_file("a", ""),
        lambda: box.upload("a", "a"),
        lambda: box.download("a", "a"),
        lambda: box.expose(80),
        lambda: box.set_allow([]),
        box.image_info,
    ]


@local_only
def test_with_no_arguments_it_grants_nothing_and_records_where_mur_exec_does(in_project, serve, monkeypatch):
    server = serve()
    in_project.scripted(capabilities={"network": {"allow": [f"localhost:{server.port}"]}})
    monkeypatch.setenv("OF_THE_HOST", "private")
    with Sandbox() as box:
        assert box.exec(f"curl -sf localhost:{server.port}; cat murmur.yaml; echo $OF_THE_HOST").stdout == "\n"
    assert (server.connections, box.trace) == (0, in_project.folder / "workdir" / box.session_id / "trace.jsonl")
    assert box.session_id in in_project.mur("trace", "show").stdout
    assert not in_project.sandboxes_of(recorded(box))


@local_only
def test_a_manifest_gives_set_up_limits_and_secrets_which_no_event_shows(in_project, monkeypatch):
    sandbox = {"setup": "echo $GREETING > ready", "secrets": {"TOKEN": {"value": "${TOKEN}", "agent": True}}}
    in_project.scripted(sandbox=sandbox, capabilities={"limits": {"deadline_seconds": 2}})
    monkeypatch.setenv("TOKEN", secret := "a-made-up-token")
    with pytest.raises(ValueError, match=secret), Sandbox(manifest=".", env={"GREETING": "hello"}) as box:  # noqa: PT012
        assert box.exec(f"cat ready; echo $TOKEN {secret}").stdout == f"hello\n{secret} {secret}\n"
        assert box.exec("sleep 100").timed_out
        box.write_file(secret, "")
        raise ValueError(secret)
    assert secret not in box.trace.read_text()
    assert recorded(box).event("file_transfer")["path"] == "/workspace/[redacted]"
    ended = {"exit_status": "failed", "error": "the caller raised ValueError"}
    assert recorded(box).event("session_end").items() >= ended.items()
    assert not in_project.sandboxes_of(recorded(box))


@ONE_ENGINE
def test_a_secret_that_must_be_quoted_in_a_command_line_is_masked(in_project, monkeypatch):
    in_project.scripted(sandbox={"secrets": {"TOKEN": {"value": "${TOKEN}", "agent": True}}})
    monkeypatch.setenv("TOKEN", secret := "it's a 'made-up' token")
    with Sandbox(manifest=".") as box:
        box.exec(["echo", secret, f"--key={secret}"])
    assert recorded(box).event("shell")["command"] == "echo '[redacted]' '--key=[redacted]'"


@pytest.mark.parametrize("sessions", [None, "records"])
def test_a_workdir_is_changed_in_place_and_can_be_undone(in_project, sessions, where):
    file = in_project.write("file", "before")
    with Sandbox(workdir=".", sessions=sessions, **where) as box:
        box.write_file("file", "after")
        assert box.exec("find . -name trace.jsonl -writable; ls records").stdout == ""
    assert box.trace == in_project.folder / (sessions or ".murmur") / box.session_id / "trace.jsonl"
    assert (file.read_text(), recorded(box).events()[-1]["exit_status"]) == ("after", "ok")
    assert in_project.mur("undo").returncode == 0
    assert (file.read_text(), box.trace.exists()) == ("before", True)


def test_a_call_before_the_start_or_after_the_end_is_a_clear_error(in_project, where):
    box = Sandbox(sessions="records", **where)
    for call in (*calls_on(box), lambda: box.trace):
        with pytest.raises(MurError, match="not started"):
            call()
    process = box.start().spawn("sleep 1000")
    with pytest.raises(MurError, match="only once"):
        box.start()
    assert box.exec("true").exit_code == 0
    with ThreadPoolExecutor() as threads:
        waiting = [threads.submit(call) for call in (lambda: box.exec("touch busy; sleep 1000"), process.stdout.read)]
        eventually(lambda: not box.exec(["ls", "busy"]).exit_code)
        box.close()
    on_process = (process.wait, process.kill, process.stderr.readline, lambda: process.stdin.write("x"))
    for call in (*calls_on(box), *on_process, *(each.result for each in waiting)):
        with pytest.raises(MurError, match="is closed"):
            call()
    box.close()
    assert (box.trace.parents[1].name, recorded(box).exit_codes.count(137)) == ("records", 2)


@LOCAL_AND_SERVED
def test_a_sandbox_that_dies_fails_each_call_with_the_reason_and_closes_its_trace(box, engine):
    process = box.spawn("sleep 1000")
    with ThreadPoolExecutor() as threads:
        running = threads.submit(box.exec, "touch busy; sleep 1000")
        eventually(lambda: not box.exec(["ls", "busy"]).exit_code)
        if engine == "docker":
            subprocess.run(["docker", "kill", containers_of(box.session_id)[0]["Id"]], check=True, capture_output=True)
        else:
            os.kill(min(processes_of(box.session_id)), signal.SIGKILL)
    for call in (running.result, process.wait, process.stdout.read, *calls_on(box)):
        with pytest.raises(MurError, match="the sandbox ended"):
            call()
    assert eventually(lambda: recorded(box).events("session_end"))[0]["exit_status"] == "failed"


@ONE_ENGINE
def test_a_start_that_fails_says_why_and_leaves_nothing_running(in_project):
    in_project.scripted(sandbox={"setup": "echo broken; exit 4"})
    for arguments, code in (({"manifest": "."}, "E-RUN-015"), ({"image": "other"}, "E-ENG-002")):
        with pytest.raises(MurError) as caught, Sandbox(**arguments):
            pytest.fail("it started")
        assert pickle.loads(pickle.dumps(caught.value)).code == code
    (session,) = in_project.sessions()
    assert (session.event("session_end")["exit_status"], in_project.sandboxes_of(session)) == ("failed", [])


@on_one_engine
def test_a_bad_argument_is_named_and_the_sandbox_goes_on(box):
    failures = {
        "engine: there is no": lambda: Sandbox(engine="lxc"),
        "allow 'ht tp'": lambda: Sandbox(allow=["ht tp"]),
        "dockerfile: .*absent is not a file": lambda: Sandbox(dockerfile="absent"),
        "dockerfile: .* is not a file": lambda: Sandbox(dockerfile="."),
        "dockerfile: it must be a str": lambda: Sandbox(dockerfile=True),
        "dockerfile: image is given too": lambda: Sandbox(dockerfile="Dockerfile", image="debian"),
        "resources: it must be a dict": lambda: Sandbox(resources=["cpu_seconds"]),
        "(?s)resources: there is no limit 'memory'.*cgroup_memory_bytes": lambda: Sandbox(resources={"memory": 1}),
        r"resources\['memory_bytes'\]: '1G'": lambda: Sandbox(resources={"memory_bytes": "1G"}),
        r"resources\['cpu_seconds'\]: 0": lambda: Sandbox(resources={"cpu_seconds": 0}),
        r"resources\['max_processes'\]: \d{20}": lambda: Sandbox(resources={"max_processes": 1 << 64}),
        "in_image: it must be True or False": lambda: Sandbox(in_image="yes", user="root"),
        "in_image: with no user": lambda: Sandbox(in_image=True),
        "in_image: workdir is given too": lambda: Sandbox(in_image=True, user="root", workdir="."),
        "allow: it must be a list": lambda: box.set_allow(None),
        "absent not found": lambda: Sandbox(workdir="absent").start(),
        "absent.yaml: not found": lambda: Sandbox(manifest="absent.yaml"),
        "command: it is empty": lambda: box.exec([]),
        r"command\[1\]: it must be a str, not int": lambda: box.exec(["echo", 1]),
        "command: it must be a list or a str, not bytes": lambda: box.exec(b"true"),
        "command: it holds a NUL": lambda: box.exec("echo \0"),
        r"env\['A'\]": lambda: box.exec("true", env={"A": 1}),
        "not a variable's name": lambda: box.spawn("true", env={"A=": ""}),
        "timeout: 0": lambda: box.exec("true", timeout=0),
        "max_output: -1": lambda: box.exec("true", max_output=-1),
        "input: it must be": lambda: box.exec("true", input=5),
        "content: it must be": lambda: box.write_file("a", {}),
        "path: it is empty": lambda: box.read_file(""),
        "port: 70000": lambda: box.expose(70_000),
        "sig: 'SIGNO'": lambda: box.spawn("true").signal("SIGNO"),
    }
    for words, call in failures.items():
        with pytest.raises(MurError, match=words):
            call()
    assert box.exec("echo fine").stdout == "fine\n"


def test_a_cancelled_call_kills_its_command_and_a_cancelled_caller_leaves_nothing(in_project, where):
    box = AsyncSandbox(**where)

    async def caller():
        async with box:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(box.exec("sleep 1000"), 0.5)
            process = await box.spawn("while pgrep sleep >&2; do :; done; echo gone; echo twice")
            assert [line async for line in process.stdout] == [b"gone\n", b"twice\n"]
            inside.set()
            await box.exec("sleep 1000")

    async def cancel_again_and_again():
        task = asyncio.create_task(caller())
        await asyncio.wait([task, asyncio.create_task(inside.wait())], return_when=asyncio.FIRST_COMPLETED)
        while task.cancel():
            await asyncio.sleep(0.001)
        assert task.cancelled(), task.result()
        assert not in_project.sandboxes_of(recorded(box))
        assert recorded(box).event("session_end")["exit_status"] == "canceled"

    inside = asyncio.Event()
    asyncio.run(cancel_again_and_again())


@LOCAL_AND_SERVED
def test_a_start_can_be_cancelled_at_any_moment(in_project, where):
    async def cancel_after(seconds):
        box = AsyncSandbox(**where)
        starting = asyncio.create_task(box.start())
        await asyncio.wait([starting], timeout=seconds)
        was_cancelled = starting.cancel()
        await asyncio.wait([starting])
        await box.close()
        assert asyncio.all_tasks() - {asyncio.current_task()} == set()
        return was_cancelled

    seconds = 0.001
    while asyncio.run(cancel_after(seconds)):
        seconds *= 1.5
    for session in in_project.sessions():
        assert (session.events()[-1]["event_type"], in_project.sandboxes_of(session)) == ("session_end", [])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.parametrize(
    "program",
    [
        "with murmur.Sandbox() as box:\n print(flush=True)\n box.exec('sleep 1000')",
        "async def main():\n async with murmur.AsyncSandbox() as box:\n  print(flush=True)\n"
        "  await box.exec('sleep 1000')\nasyncio.run(main())",
    ],
    ids=["blocking", "async"],
)
@local_only
def test_ctrl_c_or_a_kill_of_the_caller_leaves_no_sandbox(python, program, number):
    process = python.start(f"import asyncio, murmur\n{program}")
    assert process.stdout.readline() == "\n", process.stderr.read()
    (session,) = python.sessions()
    assert python.sandboxes_of(session)
    process.send_signal(number)
    assert process.wait(60) == -number
    eventually(lambda: not python.sandboxes_of(session), 60)
    assert [event["exit_status"] for event in session.events("session_end")] == ["canceled"] * (number == signal.SIGINT)


@LOCAL_ENGINES
def test_ctrl_c_during_the_close_loses_no_commit(python):
    git(python.folder, "init", "commit --allow-empty -m first")
    program = """
import os, signal, murmur
from murmur.workspace.user_folder import UserWorkspace

async def interrupted(*arguments, finalize=UserWorkspace.finalize):
    os.kill(os.getpid(), signal.SIGINT)
    await finalize(*arguments)

UserWorkspace.finalize = interrupted
try:
    with murmur.Sandbox(workdir=".") as box:
        box.exec("git -c user.name=a -c user.email=a@example.com commit --allow-empty -m second")
except KeyboardInterrupt:
    print("interrupted")
"""
    assert python.mur(program).stdout == "interrupted\n"
    assert sorted(git(python.folder, "log --all --format=%s").split()) == ["first", "second"]


def test_the_library_prints_nothing_and_leaves_the_process_as_it_was(python):
    python.write("murmur.yaml", {"name": "a", "version": "1", "a_key_to_warn_of": 1})
    program = """
import asyncio, gc, json, logging, os, resource, signal, sys, threading

def state():
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    limits = resource.getrlimit(resource.RLIMIT_NOFILE), gc.get_threshold(), sys.getrecursionlimit()
    return handlers, limits, dict(os.environ), os.getcwd(), logging.root.handlers[:], logging.root.level

before, where = state(), json.loads(os.environ["WHERE"])
from murmur import Sandbox

async def as_in_a_notebook():
    with Sandbox(**where or {"manifest": "."}) as box:
        return box.exec("echo inside").stdout

with Sandbox(**where or {"manifest": "."}) as box:
    assert state() == before
assert asyncio.run(as_in_a_notebook()) == "inside\\n"
assert "murmur" not in [thread.name for thread in threading.enumerate()]
Sandbox(**where).start().spawn("sleep 1000")  # and never closed
assert where or not {"murmur.sandbox.remote", "fastapi"} & sys.modules.keys()
"""
    done = python.mur(program)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert [session.events()[-1]["exit_status"] for session in python.sessions()] == ["ok"] * 3


@on_one_engine
def test_a_forked_child_neither_uses_nor_ends_its_parents_sandbox(python):
    program = """
import json, os, sys, warnings, murmur
warnings.simplefilter("ignore", DeprecationWarning)
with murmur.Sandbox(**json.loads(os.environ["WHERE"])) as box:
    if not os.fork():
        try:
            box.exec("true")
        except murmur.MurError as error:
            print(error.code)
        sys.exit()
    os.wait()
    print(box.exec("echo parent").stdout, end="")
"""
    assert python.mur(program).stdout == "E-API-002\nparent\n"


@LOCAL_ENGINES
def test_a_hundred_sandboxes_and_twenty_threads_work_at_once_with_the_usual_limit_on_open_files(python):
    program = """
import asyncio, resource, threading
from concurrent.futures import ThreadPoolExecutor
from murmur import AsyncSandbox, Sandbox

resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))

async def one(number, all_up):
    async with AsyncSandbox(env={"N": str(number)}) as box:
        await all_up.wait()
        return int((await box.exec("echo $N")).stdout)

async def hundred():
    all_up = asyncio.Barrier(100)
    return await asyncio.gather(*(one(number, all_up) for number in range(100)))

def on_a_thread(number, all_up=threading.Barrier(20, timeout=120)):
    with Sandbox() as box:
        box.write_file("mine", str(number))
        all_up.wait()
        return int(box.read_file("mine"))

assert asyncio.run(hundred()) == list(range(100))
with ThreadPoolExecutor(20) as threads:
    assert list(threads.map(on_a_thread, range(20))) == list(range(20))
"""
    done = python.mur(program)
    assert (done.returncode, done.stderr) == (0, "")
    sessions = python.sessions()
    assert [session.events()[-1]["exit_status"] for session in sessions] == ["ok"] * 120
    assert not any(map(python.sandboxes_of, sessions))


@pytest.mark.parametrize("name", ["Sandbox", "Process"])
def test_the_blocking_and_the_async_class_have_the_same_methods(name):
    def methods(kind):
        public = {name: member for name, member in vars(kind).items() if not name.startswith("_")}
        return {name: callable(member) and inspect.signature(member).parameters for name, member in public.items()}

    assert methods(getattr(murmur, name)) == methods(getattr(murmur, f"Async{name}"))


@ONE_ENGINE
def test_once_the_trace_has_lost_an_event_no_more_commands_run(python):
    program = """
import resource, murmur
with murmur.Sandbox() as box:
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, resource.RLIM_INFINITY))
    for command in (": " + "x" * 100_000, "touch unrecorded"):
        try:
            box.exec(command)
        except murmur.MurError as error:
            print(error.code)
"""
    assert python.mur(program).stdout == "E-IO-003\n" * 2
    (session,) = python.sessions()
    assert (session.events()[-1]["exit_status"], list(session.folder.rglob("unrecorded"))) == ("failed", [])


@ONE_ENGINE
def test_a_lost_event_that_no_call_has_reported_is_an_error_at_the_close(python):
    program = """
import resource, murmur
box = murmur.Sandbox().start()
resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, resource.RLIM_INFINITY))
box.spawn("sleep 1000 #" + "x" * 100_000)
try:
    box.close()
except murmur.MurError as error:
    print(error.code)
"""
    assert python.mur(program).stdout == "E-IO-003\n"
    assert python.sessions()[0].event("session_end")["exit_status"] == "failed"


@local_only
def test_a_manifests_scope_volumes_and_size_limit_hold_in_the_empty_working_folder(in_project, engine):
    grants = {"filesystem": {"scope": "src"}, "resources": {"workdir_max_bytes": 5 << 20}}
    in_project.scripted(sandbox={"volumes": ["src/cache"]}, capabilities=grants)
    with Sandbox(manifest=".") as box:
        done = box.exec("mkdir -p cache; pwd; touch ~/own cache/kept; head -c 3M /dev/zero > fits")
        assert (done.stdout, done.stderr) == ("/workspace/src\n", "")
    if engine != "kubernetes":  # which keeps no volumes, and leaves the limit to the cluster
        with Sandbox(manifest=".") as box:
            assert box.exec("ls cache; head -c 3M /dev/zero > fits").stdout == "kept\n"
            with pytest.raises(MurError, match="over its limit"):
                box.exec("head -c 200M /dev/zero > large; sleep 1000")
