"""The tool and the hook that the manual shows, as they are printed there."""

from tests.manual.pages import PAGES
from tests.support.project import bash
from tests.tools.kits import call, scripted


def test_the_manuals_tool_and_hook_work(project):
    page = PAGES["guides/extending.md"]
    for block in (block for block in page.blocks if block.file):
        project.write(block.file, block.text)
    entries = [entry for entry in page.yaml_with("local_source")["artifacts"] if entry.get("local_source")]
    scripted(project, [call("word-count", text="one two three"), bash("git push"), "done"], *entries)
    assert project.run().outputs == ["3", "The hook no-push denied this call: a person does the pushing"]
