"""The parts of docs/internals/performance.md that a run writes."""

import json
import os
import platform
import re
import subprocess
from pathlib import Path

from tests.benchmarks.overhead.chart import chart
from tests.benchmarks.overhead.figures import table

DOCS = Path(__file__).parents[3] / "docs"
RESULTS = Path(__file__).with_name("results.json")
WRITTEN = re.compile(r"(?<=<!-- figures -->\n).*(?=<!-- end of figures -->)", re.DOTALL)


def machine():
    """Call it before measuring, for the load."""
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    docker = _output("docker", "info", "--format", "{{.ServerVersion}} ({{.Driver}}, cgroup v{{.CgroupVersion}})")
    return (
        f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}, "
        f"{memory:.0f} GiB, Linux {platform.release().partition('-')[0]}, Docker {docker}, "
        f"{_output('bwrap', '--version')}, Python {platform.python_version()}. "
        f"The load average was {os.getloadavg()[0]:.1f} at the start."
    )


def rewrite(measured, machine, order):
    """Replaces the rows that were `measured`. The others keep their figures, and the machine that those came from."""
    kept = json.loads(RESULTS.read_text())
    kept |= {name: {"machine": machine, "figures": [each.cells() for each in row]} for name, row in measured.items()}
    results = {name: kept[name] for name in order if name in kept}
    figures = table({name: row["figures"] for name, row in results.items()})
    page = DOCS / "internals" / "performance.md"
    text, places = WRITTEN.subn(lambda _: f"\n{figures}\n\n{_machines(results)}\n\n", page.read_text())
    assert places == 1, f"{page} has lost the comments around its figures"
    page.write_text(text)
    RESULTS.write_text(json.dumps(results, indent=1) + "\n")
    if bars := [figure for row in measured.values() for figure in row if figure.bar]:
        (DOCS / "images" / "performance.svg").write_text(chart(bars))


def _machines(results):
    names = {}
    for name, row in results.items():
        names.setdefault(row["machine"], []).append(f"`{name}`")
    return "\n".join(f"- {', '.join(rows)}: {machine}" for machine, rows in names.items())


def _output(*command):
    return subprocess.check_output(command, text=True).strip()
