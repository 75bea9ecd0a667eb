"""The job, with sandlock: the host's programs to read, a new folder to write in, and no network. Gives the outputs."""

import tempfile

from sandlock import Sandbox


def job(commands):
    with (
        tempfile.TemporaryDirectory() as folder,
        Sandbox(fs_readable=["/usr", "/etc"], fs_writable=[folder], cwd=folder, clean_env=True) as sandbox,
    ):
        return [sandbox.run(["/bin/bash", "-c", each]).stdout.decode() for each in commands]
