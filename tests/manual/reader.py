"""A reader of the manual, who saves its files and types its commands into one shell."""

import re
import subprocess

from tests.support.project import eventually


class Reader:
    """`substitutions` maps a page's text to what stands for it here, in commands, files and output alike."""

    def __init__(self, project, substitutions):
        self.project = project
        self.substitutions = substitutions
        self._outputs = (project.home / f"output-{number}" for number in range(1000))
        self._shell = subprocess.Popen(
            ["bash", "-o", "pipefail"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=project.folder,
            env=project.shell_env(),
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._shell.communicate("kill $(jobs -p) 2>/dev/null; wait\n")

    def save(self, block):
        self.project.write(block.file, self._substituted(block.text))

    def run(self, command, status=0):
        """Checks the exit code, and that the output has the lines which the page shows."""
        output = next(self._outputs)
        found = self._type(f"{{ {self._substituted(command.text)}\n}} </dev/null &>{output}; echo $?")
        printed = output.read_text(errors="replace")
        assert int(found) == status, f"$ {command.text}\n{printed}"
        lines = map(str.rstrip, printed.splitlines())
        for shown in filter(None, self._substituted(command.shown).splitlines()):
            pattern = _pattern(shown)
            assert shown == "…" or any(map(pattern.fullmatch, lines)), f"no {shown!r} in:\n$ {command.text}\n{printed}"

    def leave_running(self, command, ready):
        """As in a second terminal. Returns once the output has the text `ready`."""
        output = next(self._outputs)
        output.touch()
        pid = self._type(f"{{ exec {self._substituted(command.text)}\n}} </dev/null &>{output} & echo $!").strip()
        eventually(lambda: ready in output.read_text() or int(self._type(f"kill -0 {pid}; echo $?")), seconds=120)
        assert ready in output.read_text(), f"$ {command.text}\n{output.read_text()}"

    def _type(self, line):
        print(line, file=self._shell.stdin, flush=True)
        return self._shell.stdout.readline()

    def _substituted(self, text):
        for printed, here in self.substitutions.items():
            text = text.replace(printed, here)
        return text


def _pattern(line):
    """Ids, hashes, figures, durations and padding may differ, and `…` stands for anything."""
    kinds = {
        r"[0-9a-f]{8,}": r"[0-9a-f]+",
        r"(?<![\w.])\d[\d,.]* ?m?s\b": r"[\d,.]+ ?m?s",
        r"\d[\d,.]*\d|\d": r"[\d,.]+",
        r" +": r" +",
        r"…": r".*",
    }
    pieces = re.finditer("|".join(f"({each})" for each in kinds) + "|.", line)
    loose = list(kinds.values())
    return re.compile("".join(loose[each.lastindex - 1] if each.lastindex else re.escape(each[0]) for each in pieces))
