"""`mur trace view`: one HTML file. Its script draws the sessions from data, and only ever inserts text as text."""

import base64
import hashlib
import json
import os
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from string import Template
from typing import Any

from murmur.errors import MurError, Notice, io_error
from murmur.trace.bodies import read_body
from murmur.trace.summary import Summary
from murmur_cli.browser import open_in_browser
from murmur_cli.printing import print_json, print_lines
from murmur_cli.terminal import show_notice
from murmur_cli.trace.diff import divergence_lines, metric_rows
from murmur_cli.trace.file_changes import file_changes
from murmur_cli.trace.session_json import session_json
from murmur_cli.trace.timeline import MAX_STEPS, Row, timeline

ASSETS = Path(__file__).with_name("assets")
MAX_BODIES_BYTES = 32 << 20  # for each session, so that the page can still be sent to someone


def write_page(runs: Sequence[Summary], output: Path | None, as_json: bool) -> None:
    """Writes the page, prints its path, and opens it in a browser if it is a temporary file and stdout a terminal."""
    path = save_private([render(runs)], output).resolve()
    if as_json:
        print_json({"path": str(path)})
        return
    print_lines([str(path)])
    if output is None and sys.stdout.isatty():
        open_in_browser(path.as_uri())


def render(runs: Sequence[Summary]) -> str:
    """The HTML for one session, or for two side by side."""
    data: dict[str, Any] = {"runs": list(map(run_data, runs))}
    if len(runs) == 2:
        divergence = list(islice(divergence_lines(*runs), MAX_STEPS))
        data["comparison"] = {"metrics": list(metric_rows(*runs)), "divergence": divergence}
    return "".join(page_pieces([data_element("data", data)], ASSETS / "start.js"))


def page_pieces(elements: Iterable[str], own_script: Path, own_style: Path | None = None) -> Iterator[str]:
    """A page that can draw sessions, in pieces. `own_script` runs last, and reads the `data_element`s."""
    before, after = (ASSETS / "view.html").read_text("utf-8").split("$data")
    style = "".join(path.read_text("utf-8") for path in (ASSETS / "view.css", own_style) if path)
    script = "".join(path.read_text("utf-8") for path in (ASSETS / "view.js", own_script))
    yield Template(before).substitute(style=style, style_hash=_digest(style), script_hash=_digest(script))
    yield from elements
    yield Template(after).substitute(script=script)


def data_element(name: str, value: object) -> str:
    """The element from which a page's script gets a value, as `embedded(name)`."""
    text = json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")  # so no text can close its element
    return f'<script type="application/json" id="{name}">{text}</script>'


def run_data(run: Summary) -> dict[str, Any]:
    """All that a page shows of one session."""
    rows, cut = timeline(run)
    session, changes = session_json(run), file_changes(run.trace.path, show_notice)
    del session["path"]  # the page is for sharing, and a path names its user
    return session | {
        "engine": run.start.engine,
        "image": run.start.image,
        "from_api": run.from_api,
        "rows": list(map(asdict, rows)),
        "cut_after": MAX_STEPS if cut else None,
        "bodies": _bodies(run, rows),
        "changes": changes and asdict(changes),
    }


def _bodies(run: Summary, rows: Sequence[Row]) -> dict[str, str]:
    bodies, room, problems = {}, MAX_BODIES_BYTES, []
    for sha in dict.fromkeys(sha for row in rows for _, sha in row.bodies):
        try:
            body = read_body(run.trace.path, sha)
        except MurError as error:
            problems.append(error.message)
            continue
        if body is not None and len(body) > room:
            problems.append(f"a page takes {MAX_BODIES_BYTES >> 20} MiB of them")
        elif body is not None:
            bodies[sha], room = body.decode(errors="replace"), room - len(body)
    if problems:
        show_notice(Notice("warning", f"the page lacks {len(problems)} of the bodies: {problems[0]}"))
    return bodies


def _digest(text: str) -> str:
    return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()


def save_private(pieces: Iterable[str], output: Path | None) -> Path:
    """Writes a page or a report, readable by its owner alone, as the bodies are.

    A link at `output`, which a capsule can plant, is replaced and not followed.
    """
    if output and (output.suffix == ".jsonl" or (output.exists() and not output.is_file())):
        raise MurError("E-IO-003", f"cannot write the page over {output}", "give --output a name such as trace.html")
    try:
        fd, name = tempfile.mkstemp(prefix="mur-trace-", suffix=".html", dir=output and output.parent)
        try:
            with open(fd, "w", encoding="utf-8") as file:
                file.writelines(pieces)
            return Path(name).replace(output) if output else Path(name)
        except BaseException:
            os.unlink(name)
            raise
    except OSError as error:
        raise io_error(error, f"write {output or 'a temporary file'}", "its folder must exist") from None
