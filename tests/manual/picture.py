"""`python -m tests.manual.picture` runs `mur demo` on a terminal, and draws its screen for the README."""

import re
import tempfile
from contextlib import closing
from io import StringIO
from pathlib import Path

from rich.console import Console
from rich.text import Text

from tests.manual.pages import REPOSITORY
from tests.support.project import Project, eventually
from tests.support.terminal import PseudoTerminal

PICTURE = REPOSITORY / "docs/images/demo.svg"
COLUMNS = 108


def screen():
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Project(Path(folder, "project"), Path(folder, "home"))) as project,
        PseudoTerminal(columns=COLUMNS) as terminal,
    ):
        project.use_engine("bubblewrap")
        project.env |= {"TERM": "xterm", "TMPDIR": folder}
        demo = terminal.start(project, "demo")
        eventually(lambda: terminal.shown and demo.poll() is not None)
        assert demo.returncode == 0, terminal.shown
        return terminal.shown.replace("\r\n", "\n")


def main():
    lines = Text.from_ansi(screen()).split()
    first = next(at for at, line in enumerate(lines) if line.plain.startswith("turn 0"))
    last = next(at for at, line in enumerate(lines) if line.plain.startswith("The trace is"))
    console = Console(record=True, width=COLUMNS, file=StringIO())
    console.print(Text("\n").join(lines[first : last - 1]))
    picture = console.export_svg(title="mur demo")
    PICTURE.write_text(re.sub(r"(?s)@font-face \{.*?\}", "", picture))  # so that it fetches nothing


if __name__ == "__main__":
    main()
