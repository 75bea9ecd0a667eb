"""Prints a comparison, and writes its reports."""

from collections.abc import Sequence
from pathlib import Path

from murmur.errors import io_error
from murmur.evaluation.comparison import Comparison
from murmur.evaluation.requirements import Finding
from murmur_cli.evaluation.comparison_json import comparison_json
from murmur_cli.evaluation.junit import junit_xml
from murmur_cli.evaluation.page import page
from murmur_cli.evaluation.text import comparison_lines
from murmur_cli.evaluation.wording import shown_path
from murmur_cli.printing import json_pieces, print_json, print_lines
from murmur_cli.trace.page import save_private
from murmur_cli.wording import labelled


def print_comparison(
    comparison: Comparison, findings: Sequence[Finding], *, as_json: bool, every_case: bool = False
) -> None:
    if as_json:
        print_json(comparison_json(comparison, findings))
    else:
        print_lines(comparison_lines(comparison, findings, every_case=every_case))


def publish_reports(comparison: Comparison, findings: Sequence[Finding], output: Path | None, *, quiet: bool) -> None:
    """Writes the three reports to `output`, or to the evaluation's folder, and prints their paths."""
    folder = output or comparison.record.folder
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise io_error(error, f"create {folder}") from None
    paths = {
        "json": save_private(json_pieces(comparison_json(comparison, findings)), folder / "report.json"),
        "junit": save_private([junit_xml(comparison.record)], folder / "junit.xml"),
        "page": save_private(page(comparison, findings), folder / "report.html"),
    }
    if not quiet:
        print_lines(["", *(labelled(kind, shown_path(path)) for kind, path in paths.items())])
