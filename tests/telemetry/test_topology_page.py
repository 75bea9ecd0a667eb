import re
from pathlib import Path

import pytest

from tests.telemetry.recordings import Recording, draw, record

pytestmark = pytest.mark.usefixtures("topology_enabled")

BOXES = """() => Object.fromEntries([...document.querySelectorAll(".node")].map(
    (node) => [node.dataset.id, node.getBoundingClientRect().toJSON()]
))"""


@pytest.fixture
def show(project, page):
    """Draws the project's sessions. The page must raise nothing, and ask for nothing."""
    problems = []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("request", lambda request: request.url.startswith(("file:", "data:")) or problems.append(request.url))

    def show():
        data = draw(project, "--workdir", ".")
        page.goto((project.folder / "topology.html").as_uri())
        page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
        return data

    yield show
    assert not problems


def node(page, recording):
    return page.locator(f'.node[data-id="{recording.trace_id}"]')


def centre(box):
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def centre_of(page, recording):
    return centre(page.evaluate(BOXES)[recording.trace_id])


def colour(page, recording):
    fill = node(page, recording).locator("rect").evaluate("rect => getComputedStyle(rect).fill")
    return "#" + bytes(map(int, re.findall(r"\d+", fill))).hex()


def hover(page, recording):
    page.mouse.move(*centre_of(page, recording), steps=3)
    page.wait_for_selector("#tooltip", state="visible")
    return " ".join(page.inner_text("#tooltip").split())


def drag(page, x, y, right):
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + right, y, steps=4)
    page.mouse.up()


def overlaps(page):
    boxes = list(page.evaluate(BOXES).values())
    assert len(boxes) == page.evaluate("TOPOLOGY_DATA.nodes.length")
    return sum(
        a["left"] < b["right"] and b["left"] < a["right"] and a["top"] < b["bottom"] and b["top"] < a["bottom"]
        for index, a in enumerate(boxes)
        for b in boxes[:index]
    )


def test_nodes_are_painted_by_status_and_hovering_shows_their_times(project, page, show):
    lead = record(project, "lead")
    colours = {"completed": "#4caf50", "failed": "#f44336", "running": "#ffeb3b", "max_turns_reached": "#ff9800"}
    workers = {status: record(project, "worker", status=status, caller=lead) for status in colours}

    show()

    assert page.inner_text("#subheading") == "Time window: 1h — 5 session(s)"
    assert colour(page, lead) == "#4caf50"
    assert {status: colour(page, each) for status, each in workers.items()} == colours
    assert page.locator(f'.edge[data-from="{lead.trace_id}"]').count() == 4
    tooltip = hover(page, lead)
    assert tooltip.startswith("lead 0.1.0 Status ok")
    assert tooltip.endswith("Duration 1000 ms Inference 601 ms Tool calls 250 ms Shell 240 ms")


@pytest.mark.parametrize("name", ["</script><img src=x onerror=window.harmed=1>", "<!--<script> $count \u2028 \\ '\""])
def test_a_hostile_name_stays_text(project, page, show, name):
    recording = record(project, name, status=name)

    data = show()

    assert data["nodes"][0]["capsule_name"] == name
    assert hover(page, recording).startswith(" ".join(name.split()))
    assert page.evaluate("[window.harmed, document.images.length]") == [None, 0]


def test_long_names_do_not_overlap(project, page, show):
    for _ in range(3):
        record(project, "common-memo-summary-maker")

    show()

    assert not overlaps(page)


def test_an_empty_window_says_so(page, show):
    show()

    assert page.inner_text("#subheading") == "Time window: 1h — 0 session(s)"
    assert "No sessions in the last 1h" in page.inner_text("body")


def test_500_nodes_fit_without_overlap_and_one_can_be_found_and_dragged(project, page, show):
    recordings = []
    for number in range(499):
        caller = recordings[number // 12] if number > 40 and number % 5 else None
        recordings.append(record(project, f"capsule-{number}", caller=caller))
    needle = record(project, "needle", status="failed", caller=recordings[-1])

    assert (len(show()["nodes"]), overlaps(page)) == (500, 0)
    centres = map(centre, page.evaluate(BOXES).values())
    assert all(0 < x < 1280 and 0 < y < 800 for x, y in centres)

    page.fill("#find", "needle")
    assert hover(page, needle).startswith("needle")
    assert page.locator(".node.dimmed").count() == 499
    (x, y), caller = centre_of(page, needle), centre_of(page, recordings[-1])
    arrow = page.locator(f'.edge[data-to="{needle.trace_id}"]')
    path = arrow.get_attribute("d")
    drag(page, x, y, right=80)
    assert centre_of(page, needle) == pytest.approx((x + 80, y), abs=1)
    assert centre_of(page, recordings[-1]) == caller
    assert arrow.get_attribute("d") != path


def test_the_background_pans_the_wheel_zooms_and_a_click_selects(project, page, show):
    lead = record(project, "lead")
    worker, _ = (record(project, "worker", caller=lead) for _ in range(2))
    show()
    x, y = centre_of(page, worker)
    assert centre_of(page, lead)[1] < y

    page.mouse.click(x, y)
    drag(page, 10, 300, right=50)
    assert centre_of(page, worker) == pytest.approx((x + 50, y), abs=1)
    assert page.locator(".node.selected").get_attribute("data-id") == worker.trace_id
    assert page.locator(".edge.selected").get_attribute("data-to") == worker.trace_id
    page.mouse.click(10, 300)
    assert page.locator(".selected").count() == 0

    width = page.evaluate(BOXES)[worker.trace_id]["width"]
    page.mouse.move(x + 50, y)
    page.mouse.wheel(0, -400)
    page.wait_for_selector("#tooltip", state="hidden")
    assert page.evaluate(BOXES)[worker.trace_id]["width"] > 1.5 * width
    assert centre_of(page, worker) == pytest.approx((x + 50, y), abs=2)


def test_a_cycle_is_drawn_with_every_node_and_edge(project, page, show):
    placeholder = Recording("", "a" * 32, "b" * 16)
    first = record(project, "first", caller=placeholder)
    second = record(project, "second", caller=first)
    record(project, "branch", caller=second, ago=120)
    trace = Path(first.path)
    trace.write_text(trace.read_text().replace("a" * 32, second.trace_id).replace("b" * 16, second.span_id))

    assert len(show()["edges"]) == 3
    assert not overlaps(page)
    lengths = page.locator(".edge").evaluate_all("edges => edges.map((edge) => edge.getTotalLength())")
    assert [length > 20 for length in lengths] == [True] * 3
