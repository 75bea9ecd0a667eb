"""Long work shows its progress on a terminal, and nowhere else."""

import json
import os
import re
import termios
import threading

import pytest

from tests.support.project import bash, eventually
from tests.support.servers import Web
from tests.support.terminal import PseudoTerminal

BAR = "━"
BODY = b'{"message": "no such image"}'  # of every answer but a pull's


@pytest.fixture
def terminal(project):
    project.use_engine("bubblewrap")
    project.env |= {"TERM": "xterm", "LANG": "C.UTF-8"}
    with PseudoTerminal() as opened:
        yield opened


def screen(terminal):
    """The lines that a person would see, by the few controls that move the cursor and erase."""
    lines, row, column = [""], 0, 0
    for piece in re.findall(r"\x1b\[[\d;?]*[A-Za-z]|\r|\n|[^\x1b\r\n]", terminal.shown):
        if piece == "\r":
            column = 0
        elif piece == "\n" or (column == 80 and len(piece) == 1):
            row, column = row + 1, 0
            lines += [""] * (row == len(lines))
        elif piece == "\x1b[1A":
            row -= 1
        elif piece == "\x1b[2K":
            lines[row] = ""
        if len(piece) == 1 and piece not in "\r\n":
            lines[row] = lines[row][:column].ljust(column) + piece + lines[row][column + 1 :]
            column += 1
    return [line.rstrip() for line in lines if line.strip()]


def line_with(terminal, words):
    """From one look at the screen, since a bar is erased whenever a line is printed."""
    seen = eventually(lambda: [line for line in screen(terminal) if words in line or line.startswith("error")])
    found = [line for line in seen if words in line]
    assert found, terminal.shown
    return found[0]


def exit_code(terminal, process):
    eventually(lambda: (terminal.shown, process.poll())[1] is not None)
    return process.returncode


def held_set_up(project):
    """A capsule whose second set-up command lasts until the project has a file named `go`."""
    commands = ["true", "echo installing; until test -e go; do sleep 0.05; done"]
    project.scripted([bash("true"), "done"], sandbox={"setup": {"run": commands}})
    return "run", "--workdir", ".", "--task", "Go."


def test_a_bar_stays_below_what_is_printed_and_leaves_nothing_behind(project, terminal):
    process = terminal.start(project, *held_set_up(project))
    assert re.fullmatch(r". setting up [━╸╺]{16}  1/2 commands  0:\d\d", line_with(terminal, "1/2 commands"))
    eventually(lambda: screen(terminal)[-2:-1] == ["  installing"])
    project.write("go", "")
    assert exit_code(terminal, process) == 0
    assert {"  installing", "status:  ok"} <= set(screen(terminal))
    assert not [line for line in screen(terminal) if BAR in line]


def test_the_cursor_is_still_there_after_a_kill(project, terminal):
    process = terminal.start(project, *held_set_up(project))
    line_with(terminal, "1/2 commands")
    process.kill()
    assert terminal.shown.rfind("\x1b[?25h") >= terminal.shown.rfind("\x1b[?25l")


def test_a_bar_gives_way_to_a_program_that_has_the_screen_and_keeps_its_unfinished_line(project, terminal):
    terminal.start(project, *held_set_up(project))
    line_with(terminal, "1/2 commands")
    mode = termios.tcgetattr(terminal.inner)
    mode[3] &= ~termios.ICANON
    termios.tcsetattr(terminal.inner, termios.TCSANOW, mode)
    eventually(lambda: screen(terminal)[-1] == "  installing")
    os.write(terminal.inner, b"unfinished")
    mode[3] |= termios.ICANON
    termios.tcsetattr(terminal.inner, termios.TCSANOW, mode)
    line_with(terminal, "1/2 commands")
    assert "unfinished" in screen(terminal)


def test_a_bar_makes_way_for_a_question(project, terminal, serve):
    command = f"until test -e go; do sleep 0.05; done; curl -s listed.test:{serve(Web).port}; sleep 60"
    project.scripted(sandbox={"setup": {"run": [command]}})
    terminal.start(project, "run", "--ask", "--workdir", ".", "--task", "Go.")
    line_with(terminal, "0/1 command")
    project.write("go", "")
    line_with(terminal, "Allow it [o]nce")
    assert not [line for line in screen(terminal) if BAR in line]
    terminal.type("n\n")
    line_with(terminal, "0/1 command")
    assert line_with(terminal, "Allow it [o]nce")


def test_a_dumb_terminal_gets_the_title_and_no_control_characters(project, terminal):
    project.env["TERM"] = "dumb"
    process = terminal.start(project, *held_set_up(project))
    assert line_with(terminal, "setting up") == "  setting up"
    project.write("go", "")
    assert exit_code(terminal, process) == 0
    assert "\x1b" not in terminal.shown


def test_a_pipe_gets_no_progress_and_rich_is_not_loaded(project):
    project.use_engine("bubblewrap")
    project.scripted(sandbox={"setup": {"run": ["sleep 1"]}})
    done = project.mur("run", "--task", "Go.", env={"PYTHONPROFILEIMPORTTIME": "1", "FORCE_COLOR": "1"})
    assert not re.search(r"\| +rich\b", done.stderr)
    assert [line for line in done.stderr.splitlines() if "import time:" not in line] == ["note: set-up: sleep 1"]


def test_attempts_are_counted_until_ctrl_c(project, terminal):
    project.scripted([bash("sleep 60"), "done"])
    process = terminal.start(project, "run", "--attempts", "2", "--task", "Go.")
    line_with(terminal, "0/2 attempts")
    terminal.type("\x03")
    assert exit_code(terminal, process) == 130
    assert not [line for line in screen(terminal) if BAR in line]


class PullingDaemon(Web):
    """Has no image. A pull tells of two layers, and fails once `server.seen` is set."""

    def do_GET(self):
        self.read_body()
        what = self.path.partition("?")[0].rpartition("/")[2]
        self.wfile.write(
            b"HTTP/1.1 %d \r\nApi-Version: 1.52\r\nConnection: close\r\n" % (404 if what == "json" else 200)
        )
        if what != "create":
            self.wfile.write(b"Content-Length: %d\r\n\r\n%s" % (len(BODY), BODY))
            return
        self.wfile.write(b"Transfer-Encoding: chunked\r\n\r\n")
        self.tell(id="a", status="Downloading", progressDetail={"current": 10**6, "total": 4 * 10**6})
        self.tell(id="b", status="Downloading", progressDetail={"current": 10**6, "total": 6 * 10**6})
        self.tell(id="a\x1b]0;title\x07[red]", status="Waiting")
        self.server.seen.wait(30)
        self.tell(error="the registry went away")
        self.wfile.write(b"0\r\n\r\n")

    do_POST = do_HEAD = do_GET

    def tell(self, **step):
        line = json.dumps(step).encode() + b"\n"
        self.wfile.write(b"%x\r\n%s\r\n" % (len(line), line))
        self.wfile.flush()


def test_a_pull_shows_the_bytes_of_all_layers_and_the_daemons_words_as_text(project, terminal, serve):
    daemon = serve(PullingDaemon)
    daemon.seen = threading.Event()
    project.env = {name: value for name, value in project.env.items() if "DOCKER_" not in name}
    project.env |= {"DOCKER_HOST": f"tcp://127.0.0.1:{daemon.port}", "MURMUR_ENGINE": "docker"}
    process = terminal.start(project, "exec", "--image", "absent:1", "--", "true")
    assert re.fullmatch(r". pulling absent:1 [━╸╺]{16}  2.0 MB/10.0 MB  0:\d\d", line_with(terminal, "2.0 MB"))
    assert line_with(terminal, "Waiting") == r"  a\x1b]0;title\x07[red]: Waiting"
    daemon.seen.set()
    assert exit_code(terminal, process) == 1
    assert screen(terminal)[:2] == [
        "note: pulling absent:1",
        "error[E-ENG-002]: cannot get the image absent:1: the registry went away",
    ]


def test_a_build_counts_its_steps_and_shows_the_last_line_of_output(project, terminal):
    project.use_engine("docker")
    step = f"RUN echo compiling {project.folder.parent.name} && sleep 60"
    project.write("Dockerfile", f"FROM {project.env['MURMUR_IMAGE']}\n{step}\n")
    project.scripted(sandbox={"dockerfile": "Dockerfile"})
    process = terminal.start(project, "run", "--task", "Go.")
    assert "building the image" in line_with(terminal, "1/2 steps")
    eventually(lambda: screen(terminal)[-1].startswith("  compiling"))
    terminal.type("\x03")
    assert exit_code(terminal, process) == 130
    assert not [line for line in screen(terminal) if BAR in line]
