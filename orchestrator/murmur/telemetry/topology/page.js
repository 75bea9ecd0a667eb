"use strict";

const { nodes, edges } = window.TOPOLOGY_DATA;
const COLOURS = { ok: "#4caf50", failed: "#f44336", running: "#ffeb3b", other: "#ff9800" };
const FONT = { size: 14, face: "system-ui, sans-serif", color: "#111" };
const CELL = { width: 180, height: 100 }; // at the least
const LABEL_ROOM = 40; // a node's margins, and the gap to the next
const NARROWEST_ROW = 6; // cells
const LABEL_CHARACTERS = 20;

const milliseconds = (value) => `${value} ms`;

function kindOf({ exit_status: status }) {
  if (status === "completed") return "ok";
  return Object.hasOwn(COLOURS, status) ? status : "other";
}

// Strings go in as text nodes, so no name is ever read as markup.
function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

function tooltip(node) {
  const rows = {
    Status: node.exit_status,
    Started: new Date(node.start_time_ms).toLocaleString(),
    Duration: milliseconds(node.duration_ms),
    Inference: milliseconds(node.inference_ms),
    "Tool calls": milliseconds(node.tool_ms),
    Shell: milliseconds(node.shell_ms),
  };
  const cells = Object.entries(rows).flatMap(([name, value]) => [element("dt", name), element("dd", value)]);
  return element("div", element("b", `${node.capsule_name} ${node.capsule_version}`), element("dl", ...cells));
}

function label(node) {
  const letters = [...node.capsule_name];
  const name = letters.slice(0, LABEL_CHARACTERS).join("") + (letters.length > LABEL_CHARACTERS ? "…" : "");
  return `${name}\n${milliseconds(node.duration_ms)}`;
}

function cellWidth() {
  const ruler = element("canvas").getContext("2d");
  ruler.font = `${FONT.size}px ${FONT.face}`;
  const lines = nodes.flatMap((node) => label(node).split("\n"));
  return lines.reduce((widest, line) => Math.max(widest, ruler.measureText(line).width + LABEL_ROOM), CELL.width);
}

// A block is { width, height, places }, in cells. This lays blocks out in rows, in about the shape of a screen.
function pack(blocks) {
  const area = blocks.reduce((sum, block) => sum + block.width * block.height, 0);
  const limit = Math.max(NARROWEST_ROW, Math.sqrt(area * 1.1));
  const packed = { width: 0, height: 0, places: [] };
  let [left, top] = [0, 0];
  for (const block of blocks) {
    if (left && left + block.width > limit) [left, top] = [0, packed.height];
    for (const { id, x, y } of block.places) packed.places.push({ id, x: x + left, y: y + top });
    left += block.width;
    packed.width = Math.max(packed.width, left);
    packed.height = Math.max(packed.height, top + block.height);
  }
  return packed;
}

// A session has one caller at most, so the graph is a forest, and needs no physics to settle.
function layOut() {
  const callees = new Map(nodes.map((node) => [node.id, []]));
  for (const edge of edges) callees.get(edge.from).push(edge.to);
  const called = new Set(edges.map((edge) => edge.to));
  const placed = new Set();
  const trees = (ids) => ids.flatMap((id) => (placed.has(id) ? [] : [tree(id)]));

  function tree(id) {
    placed.add(id);
    const below = pack(trees(callees.get(id)));
    const width = Math.max(1, below.width);
    const places = [{ id, x: (width - 1) / 2, y: 0 }, ...below.places.map((place) => ({ ...place, y: place.y + 1 }))];
    return { width, height: below.height + 1, places };
  }

  const ids = [...callees.keys()];
  const rooted = trees(ids.filter((id) => !called.has(id)));
  const blocks = [...rooted, ...trees(ids)].sort((a, b) => b.height - a.height); // what is left is in a cycle
  const across = cellWidth();
  return new Map(pack(blocks).places.map(({ id, x, y }) => [id, { x: x * across, y: y * CELL.height }]));
}

const places = layOut();
const drawn = new vis.DataSet(
  nodes.map((node) => ({
    id: node.id,
    label: label(node),
    title: tooltip(node),
    color: COLOURS[kindOf(node)],
    ...places.get(node.id),
  })),
);

window.network = new vis.Network(
  document.getElementById("graph"),
  { nodes: drawn, edges: new vis.DataSet(edges.map(({ from, to }) => ({ from, to }))) },
  {
    physics: false,
    layout: { improvedLayout: false },
    interaction: { hover: true, tooltipDelay: 80 },
    nodes: { shape: "box", margin: 10, font: FONT },
    edges: { arrows: "to", smooth: false, width: 1.5, color: { color: "#829ab1", inherit: false } },
  },
);

for (const [kind, colour] of Object.entries(COLOURS)) {
  const swatch = element("i");
  swatch.style.background = colour;
  const count = nodes.filter((node) => kindOf(node) === kind).length;
  document.getElementById("legend").append(element("span", swatch, `${count} ${kind}`));
}

document.getElementById("find").addEventListener("input", ({ target }) => {
  const wanted = target.value.trim().toLowerCase();
  const matches = (node) => `${node.capsule_name} ${node.exit_status}`.toLowerCase().includes(wanted);
  drawn.update(nodes.map((node) => ({ id: node.id, opacity: matches(node) ? 1 : 0.15 })));
  window.network.fit({ nodes: nodes.filter(matches).map((node) => node.id) });
});
