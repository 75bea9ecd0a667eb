"""The files that a test run leaves: JUnit XML for CI, and the graph of who called whom."""

from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

from murmur.errors import io_error
from murmur.rig.cases import CaseReport
from murmur.telemetry.topology.graph import build_graph
from murmur.telemetry.topology.page import render_page
from murmur.xml_text import xml_document


def write_reports(folder: Path, suite: str, reports: Sequence[CaseReport]) -> dict[str, Path]:
    """Writes `junit.xml` and `topology.html` to a folder, and returns their paths by kind."""
    paths = {"junit": folder / "junit.xml", "topology": folder / "topology.html"}
    graph = build_graph(span for report in reports for span in report.spans)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        paths["junit"].write_text(_junit(suite, reports), "utf-8")
        paths["topology"].write_text(render_page(graph, "this test run"), "utf-8")
    except OSError as error:
        raise io_error(error, f"write the reports to {folder}") from None
    return paths


def _junit(name: str, reports: Sequence[CaseReport]) -> str:
    totals = {
        "tests": str(len(reports)),
        "failures": str(sum(bool(report.failures) for report in reports)),
        "errors": str(sum(bool(report.errors) for report in reports)),
        "time": f"{sum(report.seconds for report in reports):.3f}",
    }
    root = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(root, "testsuite", totals, name=name)
    for report in reports:
        case = ElementTree.SubElement(suite, "testcase", classname=name, name=report.name)
        case.set("time", f"{report.seconds:.3f}")
        if lines := list(report.explanation()):
            problem = ElementTree.SubElement(case, "error" if report.errors else "failure", message=lines[0])
            problem.text = "\n".join(lines)
    return xml_document(root)
