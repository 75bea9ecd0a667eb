"""The tool and the hook that the manual shows, as they are printed there."""

import re
from pathlib import Path

from tests.support.project import bash
from tests.tools.kits import call, scripted

MANUAL = Path(__file__).parents[2] / "docs/extending.md"


def test_the_manuals_tool_and_hook_work(project):
    for text, path in re.findall(r"```\w+\n((?:#!.*\n)?# (\S+/\S+)\n[^`]*)```", MANUAL.read_text()):
        project.write(path, text)
    local = {"local_source": True}
    tool = {"name": "word-count", "source": "word-count", **local}
    guard = {"name": "no-push", "runtime": "hook", "source": "no-push", **local}
    scripted(project, [call("word-count", text="one two three"), bash("git push"), "done"], tool, guard)
    assert project.run().outputs == ["3", "The hook no-push denied this call: a person does the pushing"]
