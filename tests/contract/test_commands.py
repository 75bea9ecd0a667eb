"""Commands that misbehave: the model is told, the output so far is kept, and the session goes on."""

import pytest

from tests.support.project import bash

MIB = 1 << 20


def limited(**resources):
    return {"resources": resources}


def test_signals_do_not_reach_the_runtime(project):
    session = project.commands(
        "sleep 100 & echo before; kill -9 -1; wait; echo after",
        "kill -INT 1; kill -TERM 1; kill -STOP 1; kill -KILL 1; echo sent",
        "echo partial; kill -9 $$",
        "echo alive",
    )
    assert session.stdouts == ["before\nafter", "sent", "partial", "alive"]
    assert session.exit_codes == [0, 0, 137, 0]


def test_a_fork_bomb_is_cleared_before_the_next_command(project, applies):
    if not applies("max_processes"):
        return
    bomb = 'import os, time\nwhile True:\n  try: os.fork()\n  except OSError: open("full", "w"); time.sleep(0.05)'
    until_full = "until [ -e full ]; do read -t 0.05 -u 9; done; read -t 1 -u 9"  # it needs no new process
    session = project.commands(
        f"echo lit; exec 9<> <(:); python3 -c '{bomb}' & {until_full}",
        "ls /proc | grep -c '^[0-9]'",
        "echo lit; f() { f | f & }; f; read -t 1 <> <(:)",
        "echo alive",
        capabilities=limited(max_processes=32) | {"limits": {"deadline_seconds": 30}},
    )
    assert "reached its process limit" in session.outputs[0]
    assert "all their processes were killed first" in session.outputs[1]
    assert int(session.stdouts[1]) < 8
    assert [session.stdouts[index] for index in (0, 2, 3)] == ["lit", "lit", "alive"]


def test_a_memory_hog_is_killed_and_the_model_is_told(project, applies):
    if not applies("cgroup_memory_bytes"):
        return
    hog = "echo growing; python3 -c 'x = [b\"x\" * 2**20 for _ in range(1000)]'"
    session = project.commands(hog, "echo alive", capabilities=limited(cgroup_memory_bytes=128 * MIB))
    assert session.stdouts == ["growing", "alive"]
    assert "ran out of memory" in session.outputs[0]
    assert [event.get("oom_killed") for event in session.events("shell")] == [True, None]


@pytest.mark.parametrize("folder", ["/tmp", "/dev/shm"])
def test_a_full_folder_in_memory_is_only_a_failed_write_and_the_model_is_told(project, folder):
    session = project.commands(
        f"head -c 500M /dev/zero > {folder}/fill",
        f"stat -c %s {folder}/fill",
        f"rm {folder}/fill",
        capabilities=limited(cgroup_memory_bytes=128 * MIB),
    )
    assert "No space left on device" in session.outputs[0]
    assert int(session.stdouts[1]) == 64 * MIB
    assert ["/dev/shm is full" in output for output in session.outputs] == [True, True, False]


def test_the_default_limits_allow_what_fits_in_the_sandbox(project):
    programs = [
        "import mmap; mmap.mmap(-1, 1 << 40, mmap.MAP_PRIVATE | 0x4000)",  # MAP_NORESERVE, as a sanitizer or a JVM
        'import os; os.ftruncate(os.memfd_create("sparse"), 1 << 40)',
        'import os; files = [os.open("/dev/null", 0) for _ in range(3000)]',
        "import threading as t; done = t.Event(); [t.Thread(target=done.wait).start() for _ in range(600)]; done.set()",
    ]
    session = project.commands(
        *(f"python3 -c '{program}'" for program in programs),
        "head -c 100M /dev/zero > /dev/shm/shared",
        "echo 'int main() {}' | gcc -fsanitize=address -xc - -o /tmp/checked && /tmp/checked",
        "ulimit -t",
    )
    assert session.exit_codes == [0] * 7, session.outputs
    assert session.stdouts[-1] == "unlimited"
    assert "[murmur]" not in "".join(session.outputs)


def test_rlimits_bind_commands(project, applies):
    resources = limited(max_open_files=64, max_file_size_bytes=MIB, cpu_seconds=1, memory_bytes=64 * MIB)
    session = project.commands(
        "ulimit -n; ulimit -n 65",
        "exec head -c 2M /dev/zero > big",
        "while :; do :; done",
        "python3 -c 'bytearray(200 * 2**20)'",
        capabilities=resources,
    )
    assert (session.stdouts[0], session.exit_codes[0]) == ("64", 1)
    assert "the limit on a file's size" in session.outputs[1]
    assert "its limit of CPU time" in session.outputs[2]
    assert ("MemoryError" in session.outputs[3]) == applies("memory_bytes")


def test_the_model_is_told_of_a_limit_that_a_child_ran_into(project, applies):
    commands = {
        "max_open_files is 64": "python3 -c '[open(\"/dev/null\") for _ in range(99)]' 2>&1 | tail -n 1",
        "max_file_size_bytes is 1,048,576": 'python3 -c \'open("big", "wb").write(bytes(2 << 20))\'; true',
        "cpu_seconds is 1": "sh -c 'while :; do :; done'; true",
        "memory_bytes is 67,108,864": "python3 -c 'bytearray(200 << 20)' || true",
    }
    commands = {
        limit: line for limit, line in commands.items() if limit.startswith("max_") or applies(limit.split()[0])
    }
    resources = limited(max_open_files=64, max_file_size_bytes=MIB, cpu_seconds=1, memory_bytes=64 * MIB)
    session = project.commands(*commands.values(), capabilities=resources)
    for limit, output in zip(commands, session.outputs, strict=True):
        (note,) = output.split("\n[murmur] ")[1:]
        assert note.endswith(f": capabilities.resources.{limit}.")


def test_two_gigabytes_of_output_keep_their_ends_and_cost_the_host_nothing(project):
    project.scripted([bash("true"), "done"])
    quiet = project.peak_memory("run", "--task", "Go.")
    project.scripted([bash("echo first; head -c 2G /dev/zero | tr '\\0' x; echo last"), "done"])
    assert project.peak_memory("run", "--task", "Go.") < quiet + 10 * MIB
    session = project.sessions()[-1]
    assert session.event("shell").items() >= {"stdout_bytes": (2 << 30) + 11, "truncated": True}.items()
    (stdout,) = session.stdouts
    assert stdout.startswith("first\nxxx")
    assert stdout.endswith("xxxlast")
    assert f"{(2 << 30) + 11 - 16384:,} bytes were cut" in stdout
    assert len(stdout) < 16384 + 100


@pytest.mark.parametrize("size", [16384, 16385, 20000, 24577])
def test_output_is_cut_only_above_16_kib(project, size):
    text = "".join(f"{number}," for number in range(9999))[:size]
    session = project.commands(f"seq -s, 0 9999 | head -c {size}")
    cut = f"{text[:8192]}\n[murmur] {size - 16384:,} bytes were cut here.\n{text[-8192:]}"
    assert session.stdouts == [text if size <= 16384 else cut]


def test_bytes_that_are_not_text_and_a_read_of_stdin_do_no_harm(project):
    session = project.commands(r"printf 'caf\xe9 \x00\xff é'", "cat; read line || echo no input", "cat /dev/tty")
    assert session.stdouts[:2] == ["caf\ufffd \ufffd\ufffd é", "no input"]
    assert session.events("shell")[0]["stdout_bytes"] == 10
    assert session.exit_codes[2] == 1


def test_a_background_child_neither_holds_the_call_nor_dies_with_it(project):
    session = project.commands(
        "(until [ -e go ]; do echo noise; sleep 0.02; done; touch survived) & echo started",
        "sleep 0.2; touch go; until [ -e survived ]; do sleep 0.02; done; sleep 0.2",
        "grep -l '^State:.Z' /proc/[0-9]*/status",
    )
    assert "started" in session.stdouts[0]
    assert "still running in the background" in session.outputs[0]
    assert session.stdouts[1:] == ["", ""]


def test_a_command_that_ignores_term_is_killed_after_its_deadline(project):
    session = project.commands(
        "trap '' TERM; echo partial; timeout 500 sleep 500 & sleep 500",
        "trap 'echo cleaning up; exit 3' TERM; sleep 500 & wait",
        "sleep 0.2; grep -lx sleep /proc/[0-9]*/comm",
        capabilities={"limits": {"deadline_seconds": 2}},
    )
    assert session.stdouts == ["partial", "cleaning up", ""]
    assert session.exit_codes[:2] == [137, 3]
    assert "stopped at its deadline of 2 s" in session.outputs[0]
    assert [event.get("timed_out") for event in session.events("shell")] == [True, True, None]


def test_a_workdir_over_its_limit_ends_the_session(project, engine):
    # A node may let two minutes pass between its measurements of a Pod's volumes.
    commands = ("head -c 30M /dev/zero > big; sleep 180", "echo unreachable")
    session = project.commands(*commands, status=1, capabilities=limited(workdir_max_bytes=5 * MIB))
    reason = 'exceeds the limit "5242880"' if engine == "kubernetes" else "over its limit of 5,242,880"
    assert reason in session.event("session_end")["error"]
    assert len(session.events("shell")) == 1


def test_a_runtime_that_is_starved_fails_the_session_with_a_closed_trace(project):
    starve = "import resource as r; r.prlimit(1, r.RLIMIT_NOFILE, (0, 0))"
    session = project.commands(f"python3 -c '{starve}'", "echo unreachable", status=1)
    assert "Too many open files" in session.event("session_end")["error"]
    assert [event["event_type"] for event in session.events()[-4:]] == ["tool_call", "shell", "task_end", "session_end"]
    assert session.result.startswith("error: the sandbox ended")


@pytest.mark.parametrize("resources", [{}, {"max_open_files": 999}], ids=["started directly", "forked for a limit"])
def test_a_command_starts_alike_either_way(project, resources):
    session = project.commands(
        "ls /proc/$$/fd; pwd; ulimit -Hc; [ $(cut -d' ' -f6 /proc/$$/stat) = $$ ] && echo leader",
        "yes | true; echo ${PIPESTATUS[0]}; bash -c 'kill -INT $$'; echo $?",
        capabilities=limited(**resources),
    )
    assert [each.split() for each in session.stdouts] == [["0", "1", "2", "/workspace", "0", "leader"], ["141", "130"]]
