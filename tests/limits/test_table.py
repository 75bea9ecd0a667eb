import re
from importlib import import_module
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "reference" / "limits.md"
FIGURE = re.compile(r'\[([\d,]+)( [KMG]iB)?\]\(\.\./\.\./\w+/([\w/]+)\.py "(\w+)"\)')
UNITS = {"": 1, " KiB": 1 << 10, " MiB": 1 << 20, " GiB": 1 << 30}


def test_each_stated_limit_is_the_constant_that_it_links_to():
    table = re.search(r"\| What \|.*?\n.*?\n(.*?)\n\n", PAGE.read_text(), re.DOTALL)[1]
    limits = [row.split("|")[2] for row in table.splitlines() if not row.startswith("| **")]
    assert [limit for limit in limits if re.search(r"\d", FIGURE.sub("", limit)) or not FIGURE.search(limit)] == []
    for number, unit, path, name in FIGURE.findall(table):
        stated = int(number.replace(",", "")) * UNITS[unit]
        assert getattr(import_module(path.replace("/", ".")), name) == stated, f"{path}: {name}"
