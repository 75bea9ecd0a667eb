import pytest

from tests.telemetry.recordings import draw, record

pytestmark = pytest.mark.usefixtures("topology_enabled")

CENTRE = """id => {
    const { x, y } = network.canvasToDOM(network.getPosition(id));
    const { left, top } = document.querySelector("canvas").getBoundingClientRect();
    return [x + left, y + top];
}"""
# Just inside a node's left edge, where there is no text.
PAINT = """id => {
    const { x, y } = network.getPosition(id);
    const at = network.canvasToDOM({ x: x - network.body.nodes[id].shape.width / 2 + 5, y });
    const pixel = document.querySelector("canvas").getContext("2d").getImageData(at.x, at.y, 1, 1).data;
    return "#" + [...pixel.slice(0, 3)].map((part) => part.toString(16).padStart(2, "0")).join("");
}"""


@pytest.fixture
def show(project, page):
    """Draws the project's sessions. The page must raise nothing, and ask for nothing."""
    troubles = []
    page.on("pageerror", lambda error: troubles.append(error))
    page.on("console", lambda message: message.type == "error" and troubles.append(message.text))
    page.on("request", lambda request: request.url.startswith(("file:", "data:")) or troubles.append(request.url))

    def show():
        data = draw(project, "--workdir", ".")
        page.goto((project.folder / "topology.html").as_uri())
        page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
        return data

    yield show
    assert not troubles


def hover(page, recording):
    page.mouse.move(*page.evaluate(CENTRE, recording.trace_id), steps=3)
    page.wait_for_selector(".vis-tooltip", state="visible")
    return " ".join(page.inner_text(".vis-tooltip").split())


def overlaps(page):
    boxes = page.evaluate("TOPOLOGY_DATA.nodes.map((node) => network.getBoundingBox(node.id))")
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
    assert page.evaluate(PAINT, lead.trace_id) == "#4caf50"
    assert {status: page.evaluate(PAINT, each.trace_id) for status, each in workers.items()} == colours
    assert len(page.evaluate("id => network.getConnectedNodes(id, 'to')", lead.trace_id)) == 4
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
    centres = page.evaluate(f"TOPOLOGY_DATA.nodes.map((node) => ({CENTRE})(node.id))")
    assert all(0 < x < 1280 and 0 < y < 800 for x, y in centres)

    page.fill("#find", "needle")
    assert hover(page, needle).startswith("needle")
    before = page.evaluate(CENTRE, needle.trace_id)
    position = page.evaluate("id => network.getPosition(id)", needle.trace_id)
    page.mouse.down()
    page.mouse.move(before[0] + 80, before[1], steps=4)
    page.mouse.up()
    assert page.evaluate("id => network.getPosition(id)", needle.trace_id)["x"] > position["x"]
