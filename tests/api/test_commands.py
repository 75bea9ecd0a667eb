"""`exec`, `spawn` and `expose`."""

import io
import json
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

from murmur import MurError
from tests.api.conftest import recorded
from tests.support.project import eventually


def test_a_command_takes_a_folder_variables_and_input_and_is_recorded(open_box):
    box = open_box(env={"A": "box", "B": "box"})
    box.exec(["mkdir", Path("in here")])
    script = r"pwd; echo $A $B; cat; printf '\377' >&2; exit 3"
    done = box.exec(script, cwd="in here", env={"B": "call"}, input="é")
    assert (done.exit_code, done.stdout, done.stderr) == (3, "/workspace/in here\nbox call\né", "\ufffd")
    assert (done.stderr_bytes, done.timed_out, done.truncated, done.denied) == (b"\xff", False, False, [])
    assert box.exec(["cat"], input=io.BytesIO(b"\0\1")).stdout_bytes == b"\0\1"
    assert box.exec("cat; echo $B").stdout == "box\n"
    box.close()

    session = recorded(box)
    made, ran, *_ = session.events("shell")
    assert (made["command"], session.id) == ("mkdir 'in here'", box.session_id)
    assert ran.items() >= {"command": script, "exit_code": 3, "stdout_bytes": 30, "stderr_bytes": 1}.items()
    assert ran["parent_id"] == session.event("task_start")["event_id"]
    assert session.event("session_end").items() >= {"exit_status": "ok", "total_shell_calls": 4}.items()


def test_a_command_that_cannot_start_is_a_result_that_says_why(box):
    results = [box.exec(["absent"]), box.exec(["/etc/passwd"]), box.exec(["true"], cwd="nowhere")]
    assert [(each.exit_code, each.stderr) for each in results] == [
        (127, "absent: command not found\n"),
        (126, "/etc/passwd: Permission denied\n"),
        (127, "cannot enter /workspace/nowhere: No such file or directory\n"),
    ]


def test_a_timeout_keeps_the_output_and_kills_all_that_the_command_started(box):
    done = box.exec("echo so far; sleep 1000 & sleep 1000", timeout=0.5)
    assert (done.timed_out, done.stdout) == (True, "so far\n")
    eventually(lambda: box.exec(["pgrep", "sleep"]).exit_code)
    assert recorded(box).events("shell")[0]["timed_out"]


@pytest.mark.parametrize("timeout", [None, 3])
def test_children_with_sessions_of_their_own_end_with_the_command(box, timeout):
    child = "trap '' TERM; setsid sleep 1000 & echo started; wait"
    process = box.spawn(["sh", "-c", 'setsid sh -c "$0" & wait', child], timeout=timeout)
    assert process.stdout.readline() == b"started\n"
    if not timeout:
        process.kill()
    process.wait()
    eventually(lambda: box.exec(["pgrep", "-x", "sleep"]).exit_code)


def test_output_is_kept_up_to_the_cap_and_then_by_its_two_ends(box):
    print_ends = "printf start; head -c {} /dev/zero; printf end"
    whole, cut = (box.exec(print_ends.format((10 << 20) - 8 + over)) for over in (0, 1))
    assert [(len(each.stdout_bytes), each.truncated) for each in (whole, cut)] == [(10 << 20, False), (10 << 20, True)]
    small = box.exec(print_ends.format(50 << 20), max_output=9)
    assert (small.stdout, small.truncated) == ("start\0end", True)
    assert recorded(box).events("shell")[-1].items() >= {"stdout_bytes": (50 << 20) + 8, "truncated": True}.items()


def test_a_megabyte_passes_as_arguments_or_as_one_script(box):
    assert box.exec(["printf", "%s", *["x" * (64 << 10)] * 17]).stdout == "x" * (17 << 16)
    text = "é $1 `x` \\ ' \"\n" * 70_000
    assert box.exec(f"echo $#; cat <<'END'\n{text}END").stdout == f"0\n{text}"
    with pytest.raises(MurError, match="too long"):
        box.exec(["true", "x" * (9 << 20)])
    assert box.exec(["x" * (2 << 20)]).exit_code == 127


def test_a_server_that_a_command_leaves_behind_can_go_on_writing(box):
    box.exec("(until [ -e go ]; do sleep 0.01; done; head -c 1000000 /dev/zero && touch lived) &")
    assert box.exec("touch go; until [ -e lived ]; do sleep 0.01; done", timeout=60).exit_code == 0


def test_only_allowed_hosts_are_reached_and_each_result_has_its_own_denials(open_box, serve):
    allowed, denied = serve(), serve()
    box = open_box(allow=[f"localhost:{allowed.port}"])
    assert box.exec(f"curl -s localhost:{allowed.port}").stdout == "hello\n"
    for _ in range(2):
        assert box.exec(f"curl -s localhost:{denied.port} localhost:{denied.port}").denied == [
            f"localhost:{denied.port}"
        ]
    assert (box.exec("true").denied, denied.connections) == ([], 0)
    assert sum(event["count"] for event in recorded(box).events("network") if event["decision"] == "denied") == 4


def test_commands_from_many_threads_run_at_once_in_one_sandbox(box):
    script = "touch {0}.here; until [ $(ls *.here | wc -l) = 8 ]; do sleep 0.05; done; echo {0}"
    with ThreadPoolExecutor(8) as threads:
        results = threads.map(lambda number: box.exec(script.format(number), timeout=100).stdout, range(8))
    assert list(results) == [f"{number}\n" for number in range(8)]


def test_a_process_streams_both_ways_and_takes_signals(box):
    process = box.spawn("trap 'echo caught >&2; exit 9' INT; while read l; do echo got $l; done; sleep 1000 & wait")
    process.stdin.write("one\n")
    process.stdin.flush()
    assert process.stdout.readline() == b"got one\n"
    process.stdin.write(b"two\n")
    process.stdin.close()
    with pytest.raises(TimeoutError):
        process.wait(0.2)
    assert process.exit_code is None
    process.signal(signal.SIGINT)
    assert (process.wait(), list(process.stdout), process.stderr.read()) == (9, [b"got two\n"], b"caught\n")
    with pytest.raises(BrokenPipeError):
        process.stdin.write("late")
    assert recorded(box).exit_codes == [9]


def test_a_process_is_killed_by_its_caller_its_timeout_or_the_sandboxs_end(project, box):
    killed, late, last = box.spawn("sleep 1000"), box.spawn("sleep 1000", timeout=0.3), box.spawn("sleep 1000")
    killed.signal("KILL")
    assert (killed.wait(), late.wait(), late.timed_out) == (137, 143, True)
    box.close()
    assert (sorted(recorded(box).exit_codes), killed.wait(), last.exit_code) == ([137, 137, 143], 137, 137)
    assert [event.get("stopped") for event in recorded(box).events("shell")] == [None, None, True]
    assert json.loads(project.mur("trace", "show", "--json").stdout)["shell_calls"]["failed"] == 2


def test_a_write_to_a_process_that_has_closed_its_stdin_fails(box):
    process = box.spawn("exec <&-; sleep 1000")
    with pytest.raises(BrokenPipeError):
        process.stdin.write(bytes(4 << 20))


def test_an_output_that_is_read_loses_nothing_and_one_that_is_not_holds_nothing_up(box):
    process = box.spawn("echo go; read _; seq 1000000 >&2; seq 1000000", max_output=1000)
    assert process.stdout.readline() == b"go\n"
    process.stdin.close()
    assert process.stdout.read().split() == [b"%d" % number for number in range(1, 1_000_001)]
    assert (process.wait(), process.stdout.truncated, process.stderr.truncated) == (0, False, True)
    assert process.stderr.read().endswith(b"\n1000000\n")


def test_a_process_that_is_killed_while_its_reader_is_behind_can_be_waited_for(box):
    process = box.spawn("echo go; read _; exec yes", max_output=1000)
    process.stdout.readline()
    process.stdin.close()
    assert process.stdout.readline() == b"y\n"
    with pytest.raises(TimeoutError):
        process.wait(0.5)
    process.kill()
    assert (process.wait(60), process.stdout.truncated) == (137, False)
    assert len(process.stdout.read()) + len("go\ny\n") == recorded(box).event("shell")["stdout_bytes"]


@pytest.mark.parametrize("address", ["127.0.0.1", "0.0.0.0"])
def test_an_exposed_port_answers_once_its_server_is_up_and_closes_with_the_sandbox(box, address):
    box.write_file("big", data := bytes(range(256)) * 20_000)
    server = box.spawn(f"sleep 0.5; exec python3 -m http.server 8000 --bind {address}")
    url = box.expose(8000)
    assert (httpx.get(f"{url}/big", trust_env=False, timeout=60).content, box.expose(8000)) == (data, url)
    assert url == f"http://127.0.0.1:{recorded(box).event('port_exposed')['host_port']}"
    server.kill()
    server.wait()
    with pytest.raises(httpx.TransportError):
        httpx.get(url, trust_env=False)
    box.close()
    with pytest.raises(httpx.ConnectError):
        httpx.get(url, trust_env=False)
