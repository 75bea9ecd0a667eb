"""The job, with nono-py: the host's programs to read, a new folder to write in, and no network. Gives the outputs."""

import tempfile

from nono_py import AccessMode, CapabilitySet, sandboxed_exec


def job(commands):
    with tempfile.TemporaryDirectory() as folder:
        allowed = CapabilitySet()
        for path in ("/usr", "/etc"):
            allowed.allow_path(path, AccessMode.READ)
        allowed.allow_path(folder, AccessMode.READ_WRITE)
        allowed.block_network()
        return [sandboxed_exec(allowed, ["/bin/bash", "-c", each], cwd=folder).stdout.decode() for each in commands]
