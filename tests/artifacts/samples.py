"""Archives made without `mur`, and what the tests of artifacts ask of a project."""

import hashlib
import io
import platform
import zipfile

import yaml

HERE = "linux-" + {"arm64": "aarch64"}.get(platform.machine(), platform.machine())
ELSEWHERE = "linux-aarch64" if HERE == "linux-x86_64" else "linux-x86_64"
PROGRAM = "#!/bin/sh\nwc -w\n"


def zipped(entries, method=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in entries.items():
            archive.writestr(name if isinstance(name, zipfile.ZipInfo) else zipfile.ZipInfo(name), data, method)
    return buffer.getvalue()


def tool(name="count", version="1.0.0", files=None, **keys):
    manifest = yaml.safe_dump({"name": name, "version": version, **keys})
    return zipped({"murmur.yaml": manifest, f"bin/{name}": PROGRAM} | (files or {}))


def wasm(name):
    return zipped({"murmur.yaml": f"name: {name}\nversion: 1.0.0\n", "tool.wasm": b"\0asm"})


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def declare(project, *artifacts):
    """A bare name is a tool at 1.0.0."""
    entries = [{"name": each, "version": "1.0.0"} if isinstance(each, str) else each for each in artifacts]
    project.write("murmur.yaml", {"name": "capsule", "version": "0.1.0", "artifacts": entries})


def configure(project, *sources, **registry):
    (project.home / ".murmur").mkdir(exist_ok=True)
    named = [{"name": source["repo"], "type": "github"} | source for source in sources]
    (project.home / ".murmur/config.yaml").write_text(yaml.safe_dump({"registry": registry | {"sources": named}}))


def succeeds(project, *arguments, **options):
    done = project.mur(*arguments, **options)
    assert done.returncode == 0, done.stderr
    return done


def fails(project, code, *arguments, **options):
    done = project.mur(*arguments, **options)
    assert (done.returncode, f"error[{code}]" in done.stderr) == (1, True), done.stderr
    return done.stderr


def install(project, archive, *flags):
    return succeeds(project, "install", project.write("given.mur.zip", archive), *flags)


def pins(project):
    lock = yaml.safe_load((project.folder / "murmur.lock").read_text())
    assert lock["lock_version"] == 2
    return {entry["name"]: (entry["resolved_version"], entry["sha256"]) for entry in lock["artifacts"]}


def write_lock(project, sha, name="count", version="1.0.0", lock_version=2):
    entry = {"name": name, "resolved_version": version, "sha256": sha}
    project.write("murmur.lock", {"lock_version": lock_version, "artifacts": [entry]})


def stored(root, name="count", version="1.0.0"):
    return root / ".murmur/artifacts" / name / version / f"{name}-{version}.mur.zip"


def state(project):
    """Every path in the stores and the lock, with its contents."""
    paths = [*project.folder.glob("murmur.lock"), *project.folder.parent.glob("*/.murmur/artifacts/**/*")]
    return {path: path.is_file() and path.read_bytes() for path in paths}
