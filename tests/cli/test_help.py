"""`--help`, as a newcomer reads it on a screen of 80 columns, and the shell's completion."""

import re

import pytest

from murmur_cli.glossary import DEFINITIONS
from tests.manual.reference import commands, mur


def page(path):
    command = mur()
    context = command.context_class(command, info_name="mur", terminal_width=78)
    for name in path.split()[1:]:
        command = command.commands[name]
        context = command.context_class(command, info_name=name, parent=context)
    return command.get_help(context)


@pytest.fixture(scope="module")
def pages():
    return {path: page(path) for path, _ in commands()}


def test_the_commands_are_grouped_by_job_and_the_agent_that_you_have_comes_first(project):
    shown = project.mur("--help", env={"COLUMNS": "80"}).stdout
    *jobs, options = re.findall(r"(?m)^(\w.*):\n((?:  .*\n)+)", shown)
    assert (jobs[0][0], jobs[0][1].split()[0], options[0]) == ("Confine the agent that you have", "claude", "Options")
    assert "Commands" not in dict(jobs), "a command has no job"
    listed = [line.split()[0] for _, lines in jobs for line in lines.splitlines()]
    assert sorted(listed) == sorted(set(mur().commands) - {"topology"})
    assert re.search(r"(?m)^  beta .*topology", shown)


def test_the_first_page_uses_only_the_words_that_it_begins_by_explaining(pages):
    prose = re.sub(r"(?m)^  \w+  ", "", pages["mur"])  # without the commands' names
    assert [word for word in DEFINITIONS if re.search(rf"(?i)\b{word}s?\b", prose)] == ["session", "trace"]
    assert all(words in " ".join(prose.split()) for words in ("a sandbox: a", "called a session", "a trace: a"))


def test_every_other_page_ends_with_the_words_that_it_uses(pages):
    def words(path):
        return re.findall(r"(?m)^  (\w+)", pages[path].partition("\nWords:\n")[2])

    assert words("mur rig up") == ["member", "rig"]
    assert words("mur observe up") == ["session", "span", "Tempo"]  # the first two explain the third
    assert words("mur beta list") == []
    assert {"A2A", "capsule", "manifest", "replica"} <= set(words("mur serve"))


def test_every_page_fits_the_screen_and_shows_no_python(pages):
    lines = [line for text in pages.values() for line in text.splitlines()]
    assert [line for line in lines if len(line) > 80 or re.search(r"<(str|int|path|list)|\[\[|x>=|[{}]", line)] == []


def test_each_summary_in_a_list_of_commands_is_a_whole_sentence_on_one_line(pages):
    for path, group in commands():
        for name, command in getattr(group, "commands", {}).items():
            assert command.hidden or re.search(rf"(?m)^  {name} +[A-Z].*[^.]\.$", pages[path]), f"{path} {name}"


def test_every_option_and_argument_is_explained():
    assert [(path, each.name) for path, command in commands() for each in command.params if not each.help] == []


def test_run_has_the_same_help_when_it_is_loaded_alone(project, pages):
    shown = project.mur("run", "--help", env={"COLUMNS": "80"}).stdout
    assert shown.split() == pages["mur run"].replace("--help", "-h, --help").split()
    assert shown.startswith("Usage: mur run [OPTIONS] [SESSION]\n")
    assert "Default: murmur.yaml." in shown


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("c", ["claude", "codex", "changes"]), ("trace ve", ["verify"]), ("run --res", ["--resume", "--result-json"])],
)
def test_the_shell_completes_commands_and_options(project, typed, offered):
    env = {"_MUR_COMPLETE": "complete_bash", "COMP_WORDS": f"mur {typed}", "COMP_CWORD": str(len(typed.split()))}
    assert project.mur(env=env).stdout.split() == offered
