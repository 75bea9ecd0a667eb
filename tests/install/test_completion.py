import os
import pty
import re
import select
import subprocess
import tomllib
from pathlib import Path

from tests.support.project import MUR


def test_the_version_is_the_packages(project):
    package = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert project.mur("--version").stdout == f"mur {package['version']}\n"


def test_the_tab_key_completes_a_command_a_flag_and_a_file_in_bash(project):
    project.write("lonely.yaml", "")
    env = project.env | {"PATH": f"{Path(MUR).parent}:{project.env['PATH']}", "TERM": "dumb"}
    ours, theirs = pty.openpty()
    terminal = {"stdin": theirs, "stdout": theirs, "stderr": theirs, "start_new_session": True}
    with subprocess.Popen(["bash", "--norc", "-i"], env=env, cwd=project.folder, **terminal) as shell:

        def type_until(keys, expected):
            os.write(ours, keys)
            shown = b""
            while not re.search(expected, shown):
                assert select.select([ours], [], [], 60)[0], shown
                shown += os.read(ours, 4096)

        try:
            type_until(b"mur --install-completion; source ~/.bashrc; echo $((6 * 7))!\n", b"42!")
            type_until(b"mur doc\t--man\tlon\t", rb"mur doctor --manifest lonely\.yaml")
        finally:
            shell.kill()
            os.close(ours)
            os.close(theirs)
