"""A git repository, a Python index and an npm registry, as files that a plain web server can serve."""

import hashlib
import io
import json
import subprocess
import tarfile
import zipfile
from http.server import SimpleHTTPRequestHandler
from pathlib import Path


def serving(folder, authorization=None):
    """With `authorization`, a request must carry that header."""

    class Files(SimpleHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def __init__(self, *arguments):
            super().__init__(*arguments, directory=folder)

        def send_head(self):
            if authorization in (None, self.headers["Authorization"]):
                return super().send_head()
            return self.send_error(401)

        def end_headers(self):
            if authorization:  # a client that caches this reply stores the header that it varies by
                self.send_header("Vary", "Authorization")
                self.send_header("ETag", '"1"')
            super().end_headers()

        def log_request(self, *_):
            self.server.requests.append((self.headers["Host"], self.path))

        def log_message(self, *_):
            pass

    return Files


def write_repository(folder):
    """At /repo.git, with a file named `greeting`."""
    tree = folder / "tree"
    tree.mkdir(parents=True)
    (tree / "greeting").write_text("hello\n")
    identity = ["-c", "user.name=t", "-c", "user.email=t@example.test"]
    for step in (["init"], ["add", "."], ["commit", "-m", "start"], ["clone", "--bare", ".", "../repo.git"]):
        subprocess.run(["git", *identity, *step], cwd=tree, check=True, capture_output=True)
    subprocess.run(["git", "update-server-info"], cwd=folder / "repo.git", check=True)


def write_python_index(folder):
    """At /simple, with a module `greeting`."""
    project = folder / "simple" / "greeting"
    project.mkdir(parents=True)
    with zipfile.ZipFile(project / "greeting-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("greeting.py", "TEXT = 'hello'\n")
        wheel.writestr("greeting-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n")
        wheel.writestr("greeting-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("greeting-1.0.dist-info/RECORD", "")


def add_wheels(folder, wheels):
    """Adds real wheels to the index at /simple."""
    for wheel in wheels:
        project = folder / "simple" / wheel.name.partition("-")[0].lower().replace("_", "-").replace(".", "-")
        project.mkdir(parents=True, exist_ok=True)
        (project / wheel.name).symlink_to(wheel)


def write_npm_registry(folder, base_url):
    """At /npm, with a package `greeting`."""
    add_npm_package(folder, base_url, {"name": "greeting", "version": "1.0.0"}, "module.exports = 'hello'")


def add_npm_package(folder, base_url, package, main="", paths=()):
    """Adds to the registry at /npm. `package` is the package.json, `main` is index.js, and `paths` are packed too."""
    listing = folder / "npm" / package["name"]
    listing.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(f"{listing}.tgz", "w:gz", compresslevel=1) as archive:
        for name, text in (("package.json", json.dumps(package)), ("index.js", main)):
            entry = tarfile.TarInfo(f"package/{name}")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
        for path in paths:
            archive.add(path, f"package/{path.name}")
    digest = hashlib.sha1(Path(f"{listing}.tgz").read_bytes()).hexdigest()
    version = package | {"dist": {"tarball": f"{base_url}/npm/{package['name']}.tgz", "shasum": digest}}
    number = package["version"]
    times = {number: "2020-01-01T00:00:00Z"}
    facts = {"name": package["name"], "dist-tags": {"latest": number}, "versions": {number: version}, "time": times}
    listing.write_text(json.dumps(facts))
