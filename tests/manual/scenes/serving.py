"""The scenes of the pages on Python and on servers."""

from contextlib import closing

from tests.manual.scenes.scene import scene_of
from tests.support.postgres import Postgres
from tests.support.s3 import BUCKET, S3
from tests.support.servers import free_port


def on_a_free_port(scene):
    port = free_port()
    scene.substitutions |= {"mur serve": f"mur serve --port {port}", "localhost:8080": f"localhost:{port}"}


@scene_of("guides/python.md")
def python(scene):
    """It starts from an empty folder."""


@scene_of("guides/replicas.md")
def replicas(scene):
    scene.capsule("reviewer", "pong", "pong again")
    url = scene.held.enter_context(closing(Postgres())).new_database()
    scene.substitutions["postgresql://mur:PASSWORD@db.example.com/mur"] = url
    scene.substitutions |= {"8081": str(free_port()), "8082": str(free_port())}


@scene_of("guides/remote-sandboxes.md")
def remote_sandboxes(scene):
    on_a_free_port(scene)


@scene_of("guides/records.md")
def records(scene):
    on_a_free_port(scene)
    scene.substitutions["TOKEN=…"] = "TOKEN=$(cut -d ' ' -f 2 tokens)"
    scene.capsule("reviewer", "pong", lifecycle={"after_task": "exit"})
    (folder := scene.project.home / "s3").mkdir()
    scene.project.env |= scene.held.enter_context(S3(folder)).env
    ended = "timeout 60 sh -c 'until ls workdir/*/logs/caller.json; do sleep 0.1; done'"
    scene.substitutions |= {"acme-agents": BUCKET, '"Say pong."': f'"Say pong." && {ended}'}


@scene_of("guides/serve.md")
def serve(scene):
    on_a_free_port(scene)
    scene.capsule("reviewer", "pong", "pong again")
    scene.capsule("triage", "pong")
    scene.substitutions[">> tokens"] = ">> tokens && sleep 1"  # the server reads the file at most once a second
