import contextlib
import fcntl
import os
import pty
import signal
import subprocess
import termios
import time

import pytest

from tests.support.project import eventually


def test_input_output_and_the_exit_code_pass_through_untouched(project):
    project.scripted()
    data = os.urandom(3 << 20)
    done = project.mur("exec", "--", "sh", "-c", r"cat; printf '\033[1m\377' >&2; exit 7", input=data, text=False)
    assert (done.returncode, done.stderr) == (7, b"\x1b[1m\xff")
    assert done.stdout == data
    (session,) = project.sessions()
    assert session.event("shell").items() >= {"exit_code": 7, "stdout_bytes": len(data), "stderr_bytes": 5}.items()
    assert session.event("session_end").items() >= {"exit_status": "failed", "total_turns": 0}.items()


def test_it_needs_no_manifest_and_takes_entries_as_flags(project, serve):
    allowed, denied = serve(), serve()
    script = f"curl -sf localhost:{allowed.port} > page; curl -sf localhost:{denied.port}; echo x > murmur.yaml"
    done = project.mur("exec", "--workdir", ".", "--allow", f"localhost:{allowed.port}", "sh", "-c", script)
    assert (project.folder / "page").read_text() == "hello\n"
    assert (done.stdout, denied.connections) == ("", 0)
    assert f"--allow 'localhost:{denied.port}'" in done.stderr
    assert sorted(os.listdir(project.folder)) == [".murmur", "page"]


def test_flags_set_variables_the_image_and_the_engine(project, engine):
    project.scripted(sandbox={"env": {"A": "manifest", "B": "manifest"}, "dockerfile": "absent", "engine": "docker"})
    image = "host" if engine == "bubblewrap" else project.env["MURMUR_IMAGE"]
    flags = ["-e", "A=x=${y} z", "--env", "MINE", "-e", "UNSET", "-e", "EMPTY=", "--image", image, "--engine", engine]
    done = project.mur("exec", *flags, "printenv", "A", "B", "MINE", "EMPTY", env={"MINE": "passed on"})
    assert done.stdout == "x=${y} z\nmanifest\npassed on\n\n"
    assert "--env UNSET is left out" in done.stderr
    assert project.sessions()[0].event("session_start")["engine"] == engine
    assert [project.mur("exec", *bad, "true").returncode for bad in (["-e", "=1"], ["--image", " "])] == [2, 2]


@pytest.mark.parametrize("typed", ["", "whole\n", "unfinished"])
def test_a_program_gets_a_terminal_on_request_whose_input_ends(project, typed):
    project.scripted()
    done = project.mur("exec", "-t", "sh", "-c", "test -t 0 && test -t 1 && stty size && wc -c", input=typed)
    assert done.returncode == 0
    assert done.stdout.replace(typed.strip(), "").split() == ["24", "80", str(len(typed))]


def test_a_program_that_fails_at_a_limit_is_followed_by_a_note(project):
    project.scripted(capabilities={"resources": {"max_file_size_bytes": 1000}})
    done = project.mur("exec", "sh", "-c", "exec head -c 2000 /dev/zero > big")
    assert "note: A process reached the limit on a file's size" in done.stderr


def test_it_needs_no_key_and_a_missing_program_is_127(project):
    project.mur("init")
    done = project.mur("exec", "--", "no-such-program", "--help")
    assert (done.returncode, done.stderr) == (127, "no-such-program: command not found\n")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_reaches_the_program(project, number):
    project.scripted()
    script = f"trap 'echo caught; exit 9' {number.name[3:]}; echo ready; while :; do sleep 0.05; done"
    process = project.start("exec", "--", "bash", "-c", script)
    assert process.stdout.readline() == "ready\n"
    process.send_signal(number)
    assert (process.stdout.read(), process.wait(30)) == ("caught\n", 9)


def test_a_reader_that_leaves_breaks_the_programs_pipe(project):
    project.scripted()
    process = project.start("exec", "--", "yes")
    process.stdout.readline()
    process.stdout.close()
    assert process.wait(30) == 128 + signal.SIGPIPE


def test_a_deadline_applies_only_when_the_manifest_sets_one(project):
    project.scripted(capabilities={"limits": {"deadline_seconds": 1}})
    done = project.mur("exec", "--", "sleep", "100")
    assert done.returncode == 1
    assert "ran past its deadline" in done.stderr


def test_the_shell_is_a_real_terminal_that_resizes_and_is_put_back(project, on_gvisor):
    project.scripted()
    terminal, inner = pty.openpty()
    termios.tcsetwinsize(terminal, (30, 100))
    before, shown = termios.tcgetattr(inner), bytearray()
    os.set_blocking(terminal, False)

    def has_shown(text):
        with contextlib.suppress(BlockingIOError):
            shown.extend(os.read(terminal, 4096))
        return text in shown

    def type_in(keys, until):
        os.write(terminal, keys)
        eventually(lambda: has_shown(until))

    process = project.start(
        "shell",
        **dict.fromkeys(("stdin", "stdout", "stderr"), inner),
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
    )
    type_in(b"stty size\n", b"30 100")
    type_in(b"sh -c 'trap \"stty size\" WINCH; echo $((6 * 7))s; while :; do sleep 0.05; done'\n", b"42s")
    termios.tcsetwinsize(terminal, (50, 132))
    type_in(b"", b"50 132")
    type_in(b"\x03", b"\x03" if on_gvisor else b"^C")  # gVisor echoes the key as it is
    type_in(b"echo $((6 * 8))s\n", b"48s")
    os.write(terminal, b"exit 5\n")
    assert process.wait(30) == 5
    assert termios.tcgetattr(inner) == before
    os.close(terminal)
    os.close(inner)


def test_output_that_cannot_be_written_is_an_error_and_a_closed_stream_is_none(project):
    project.scripted()
    mur = project.launcher
    project.launcher = ["sh", "-c", 'exec "$@" > /dev/full', "-", *mur]
    full = project.mur("exec", "--", "echo", "hi")
    assert (full.returncode, "no space left" in full.stderr) == (1, True)
    project.launcher = ["sh", "-c", 'exec "$@" <&- >&- 2>&-', "-", *mur]
    assert project.mur("exec", "--", "sh", "-c", "cat; echo out; echo err >&2; exit 4").returncode == 4


def test_outputs_that_go_to_one_place_keep_their_order(project):
    project.scripted()
    script = "for n in 1 2 3; do echo o$n; echo e$n >&2; done"
    process = project.start("exec", "--", "sh", "-c", script, stderr=subprocess.STDOUT)
    assert process.stdout.read().split() == ["o1", "e1", "o2", "e2", "o3", "e3"]


@pytest.mark.usefixtures("shared_disk")
def test_the_program_is_suspended_resumed_and_interrupted_along_with_mur(project):
    project.scripted()
    process = project.start("exec", "--workdir", ".", "--", "sh", "-c", "while :; do echo >> ticks; sleep 0.02; done")
    ticks = project.folder / "ticks"
    eventually(ticks.exists)
    process.send_signal(signal.SIGTSTP)
    eventually(lambda: b"T" in subprocess.check_output(["ps", "-o", "stat=", "-p", str(process.pid)]))

    def has_ticked():
        before = ticks.stat().st_size
        time.sleep(0.5)
        return ticks.stat().st_size > before

    eventually(lambda: not has_ticked())
    process.send_signal(signal.SIGCONT)
    eventually(has_ticked)
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == -signal.SIGINT
