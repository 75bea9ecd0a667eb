"""`mur run --explain-scope`."""

from pathlib import Path

from murmur.manifest.capsule import Capsule
from murmur.manifest.support import check_support
from murmur.session.grants import explain_scope
from murmur.text import compact_json
from murmur_cli.terminal import one_line, print_out, show_notice


def show_scope(capsule: Capsule, workdir: Path | None, *, as_json: bool) -> None:
    check_support(capsule, show_notice, launching=False)
    scope = explain_scope(capsule, workdir)
    if as_json:
        print_out(compact_json(scope).decode())
        return
    print_out(one_line(f"{capsule.manifest.name} v{capsule.manifest.version}"))
    for heading, grants in scope.items():
        print_out("\n  ".join([f"\n{heading}:", *map(one_line, grants or ["none"])]))
