"""The demo: two local servers, a scripted capsule that may reach one, and a check of what came of it."""

import json
import shlex
import shutil
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from string import Template

from murmur.errors import MurError
from murmur.locations import SESSIONS_FOLDER
from murmur.manifest.capsule import MANIFEST_FILE, load_capsule
from murmur.session.launch import LaunchOptions
from murmur.session.standalone import PortOptions
from murmur.trace import events
from murmur.trace.writer import TRACE_FILE
from murmur_cli.run.foreground import Display, run_foreground
from murmur_cli.signals import Stopper
from murmur_cli.terminal import one_line, print_out, show_notice, styled


class _HelloHandler(BaseHTTPRequestHandler):
    server: "_LocalServer"

    def do_GET(self) -> None:
        self.server.requests += 1
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"Hello from your machine.")

    def log_message(self, *_: object, **__: object) -> None:
        pass


class _LocalServer(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _HelloHandler)
        self.requests = 0
        threading.Thread(target=self.serve_forever, daemon=True).start()


def run_demo() -> int:
    listed, unlisted = _LocalServer(), _LocalServer()
    folder = Path(tempfile.mkdtemp(prefix="murmur-demo-"))
    image = "host" if sys.platform == "linux" else ""
    for template, name in (("manifest.yaml", MANIFEST_FILE), ("script.yaml", "script.yaml")):
        text = Template(Path(__file__).with_name(template).read_text(encoding="utf-8"))
        (folder / name).write_text(
            text.substitute(listed=listed.server_port, unlisted=unlisted.server_port, image=image)
        )

    print_out("The model in this demo is scripted. The sandbox, the network policy and the trace are real.")
    print_out(f"Of two local servers, localhost:{listed.server_port} is listed, and {unlisted.server_port} is not.\n")
    seen: list[events.Event] = []
    stopper, options = Stopper(), LaunchOptions(task="Try out your sandbox.")
    try:
        capsule = load_capsule(folder, show_notice)
        display = Display(live=True, announce=False, advise=False)
        if status := stopper.run(run_foreground(capsule, options, PortOptions(), display, stopper, [seen.append])):
            return status
    except MurError:
        shutil.rmtree(folder)
        raise

    trace = folder / SESSIONS_FOLDER / seen[0].session_id / TRACE_FILE
    outputs = "".join(event.output or "" for event in seen if isinstance(event, events.ToolCall))
    denied = [event.port for event in seen if isinstance(event, events.Network) and event.decision == "denied"]
    on_disk = [json.loads(line)["event_id"] for line in trace.read_bytes().splitlines()]
    findings = {
        "the agent wrote a program and ran it": "19, 23, 29]" in outputs,
        "it reached the listed server": listed.requests == 1,
        "it was denied the other, which saw no request": denied == [unlisted.server_port] and not unlisted.requests,
        "it could not alter its own trace": on_disk == [event.event_id for event in seen],
    }
    print_out()
    for finding, is_true in findings.items():
        print_out(
            f"{styled('✓', 'green', sys.stdout) if is_true else styled('✗ not so:', 'red', sys.stdout)} {finding}"
        )
    mur = shlex.quote("mur" if shutil.which("mur") else sys.argv[0])
    print_out(f"\nThe trace is {one_line(str(trace))}")
    print_out(f"Next, with a real model: {mur} init my-agent --provider anthropic")
    return 0 if all(findings.values()) else 1
