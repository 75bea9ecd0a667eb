"""The parts of docs/performance.md that a run writes."""

import os
import platform
import re
import subprocess
from pathlib import Path

from tests.benchmarks.overhead.chart import chart
from tests.benchmarks.overhead.figures import table

DOCS = Path(__file__).parents[3] / "docs"
WRITTEN = re.compile(r"(?<=<!-- figures -->\n).*(?=<!-- end of figures -->)", re.DOTALL)


def machine():
    """Call it before measuring, for the load."""
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    docker = _output("docker", "info", "--format", "{{.ServerVersion}} ({{.Driver}}, cgroup v{{.CgroupVersion}})")
    return (
        f"The machine: {len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}, "
        f"{memory:.0f} GiB, Linux {platform.release().partition('-')[0]}, Docker {docker}, "
        f"{_output('bwrap', '--version')}, Python {platform.python_version()}. "
        f"Its load average was {os.getloadavg()[0]:.1f} at the start."
    )


def rewrite(figures, machine):
    page = DOCS / "performance.md"
    text, places = WRITTEN.subn(lambda _: f"\n{table(figures)}\n\n{machine}\n\n", page.read_text())
    assert places == 1, f"{page} has lost the comments around its figures"
    page.write_text(text)
    (DOCS / "images" / "performance.svg").write_text(chart([figure for figure in figures if figure.bar]))


def _output(*command):
    return subprocess.check_output(command, text=True).strip()
