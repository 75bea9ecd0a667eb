"use strict";

const { nodes, edges } = window.TOPOLOGY_DATA;
const COLOURS = { ok: "#4caf50", failed: "#f44336", running: "#ffeb3b", other: "#ff9800" };
const CELL = { width: 180, height: 100 }; // the room for one node; long labels widen it
const BOX = { height: 48, padding: 12, gap: 20 };
const NARROWEST_ROW = 6; // cells
const LABEL_CHARACTERS = 20;
const ZOOM = { least: 0.01, most: 8, mostToFit: 1 };
const MARGIN = 24; // pixels around a graph that is fitted to the window
const DRAG_PIXELS = 3; // a press that moves less is a click

const svg = document.getElementById("graph");
const scene = document.getElementById("scene");
const tooltip = document.getElementById("tooltip");

const clamp = (value, least, most) => Math.max(least, Math.min(value, most));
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

function svgElement(tag, attributes, ...children) {
  const made = document.createElementNS(svg.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

function details(node) {
  const rows = {
    ...(node.agent && { Agent: node.agent }),
    Status: node.exit_status,
    Started: new Date(node.start_time_ms).toLocaleString(),
    Duration: milliseconds(node.duration_ms),
    Inference: milliseconds(node.inference_ms),
    "Tool calls": milliseconds(node.tool_ms) + (node.agent ? ", as reported" : ""),
    ...(!node.agent && { Shell: milliseconds(node.shell_ms) }),
  };
  const cells = Object.entries(rows).flatMap(([name, value]) => [element("dt", name), element("dd", value)]);
  return [element("b", `${node.capsule_name} ${node.capsule_version}`), element("dl", ...cells)];
}

function labelLines(node) {
  const letters = [...node.capsule_name];
  const name = letters.slice(0, LABEL_CHARACTERS).join("") + (letters.length > LABEL_CHARACTERS ? "…" : "");
  return [name, milliseconds(node.duration_ms)];
}

// Layout

const ruler = element("canvas").getContext("2d");
ruler.font = `bold ${getComputedStyle(svg).fontSize} ${getComputedStyle(svg).fontFamily}`; // as the label of a selected node is

function boxWidth(node) {
  return Math.max(...labelLines(node).map((line) => ruler.measureText(line).width)) + 2 * BOX.padding;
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

// Returns the centre of each node, by id. A session has one caller at most, so the graph is a set of trees, each with
// callees in layers below their caller. A cycle is drawn as a tree, with one edge that leads back up.
function layOut() {
  const callees = new Map(nodes.map((node) => [node.id, []]));
  for (const edge of edges) callees.get(edge.from).push(edge.to);
  const callers = new Map(edges.map((edge) => [edge.to, edge.from]));
  const placed = new Set();
  const trees = (ids) => ids.flatMap((id) => (placed.has(id) ? [] : [tree(id)]));

  function tree(id) {
    placed.add(id);
    const below = pack(trees(callees.get(id)));
    const width = Math.max(1, below.width);
    const places = [{ id, x: (width - 1) / 2, y: 0 }, ...below.places.map((place) => ({ ...place, y: place.y + 1 }))];
    return { width, height: below.height + 1, places };
  }

  // The first caller above a node, or a member of the cycle that its callers form.
  function root(id) {
    for (const seen = new Set(); callers.has(id) && !seen.has(id); id = callers.get(id)) seen.add(id);
    return id;
  }

  const blocks = trees(nodes.map((node) => root(node.id))).sort((a, b) => b.height - a.height);
  const across = nodes.reduce((widest, node) => Math.max(widest, boxWidth(node) + BOX.gap), CELL.width);
  return new Map(pack(blocks).places.map(({ id, x, y }) => [id, { x: x * across, y: y * CELL.height }]));
}

// Drawing. A box is a node with its place, its SVG shape and its arrows.

function makeBox(node, { x, y }) {
  const [width, height, lines] = [boxWidth(node), BOX.height, labelLines(node)];
  const shape = svgElement(
    "g",
    { class: "node", "data-id": node.id, tabindex: 0, role: "img", "aria-label": `${lines[0]}: ${node.exit_status}` },
    svgElement("rect", { x: -width / 2, y: -height / 2, width, height, rx: 6, fill: COLOURS[kindOf(node)] }),
    svgElement("text", { y: -8 }, lines[0]),
    svgElement("text", { y: 8 }, lines[1]),
  );
  return { node, x, y, width, shape, arrows: [] };
}

function makeArrow({ from, to }) {
  const shape = svgElement("path", { class: "edge", "data-from": from, "data-to": to });
  const arrow = { from: boxes.get(from), to: boxes.get(to), shape };
  arrow.from.arrows.push(arrow);
  arrow.to.arrows.push(arrow);
  return arrow;
}

// Where a line from the centre of a box to a point crosses the box's border.
function borderPoint(box, towards) {
  const [dx, dy] = [towards.x - box.x, towards.y - box.y];
  const part = Math.min(1, box.width / 2 / Math.abs(dx), BOX.height / 2 / Math.abs(dy));
  return `${box.x + dx * part} ${box.y + dy * part}`;
}

// An arrow that leads up is curved, so that it does not lie on the arrows that lead down.
function arrowPath({ from, to }) {
  if (to.y >= from.y) return `M${borderPoint(from, to)}L${borderPoint(to, from)}`;
  const bend = { x: (from.x + to.x) / 2 + Math.max(from.width, to.width) * 1.3, y: (from.y + to.y) / 2 };
  return `M${borderPoint(from, bend)}Q${bend.x} ${bend.y} ${borderPoint(to, bend)}`;
}

function moveBox(box, x, y) {
  Object.assign(box, { x, y });
  box.shape.setAttribute("transform", `translate(${x} ${y})`);
  for (const arrow of box.arrows) arrow.shape.setAttribute("d", arrowPath(arrow));
}

// Gives a class to one box and its arrows, or to none.
function highlight(name, box) {
  for (const shape of scene.querySelectorAll(`.${name}`)) shape.classList.remove(name);
  for (const { shape } of box ? [box, ...box.arrows] : []) shape.classList.add(name);
}

// Shows the tooltip beside a box and within the window, or hides it.
function hover(box) {
  highlight("hovered", box);
  tooltip.hidden = !box;
  if (!box) return;
  tooltip.replaceChildren(...details(box.node));
  const { left, right, top, bottom } = box.shape.getBoundingClientRect();
  const { width, height } = tooltip.getBoundingClientRect();
  tooltip.style.left = `${Math.max(0, right + 8 + width > innerWidth ? left - 8 - width : right + 8)}px`;
  const highest = svg.getBoundingClientRect().top + 4;
  tooltip.style.top = `${clamp((top + bottom - height) / 2, highest, innerHeight - height)}px`;
}

// Pan and zoom. A point of the scene is shown at `point * scale + { x, y }`.

const view = { x: 0, y: 0, scale: 1 };

function setView(x, y, scale) {
  Object.assign(view, { x, y, scale });
  scene.setAttribute("transform", `translate(${x} ${y}) scale(${scale})`);
}

// Zooms about a point of the window, which stays where it is.
function zoom(factor, clientX, clientY) {
  const { left, top } = svg.getBoundingClientRect();
  const scale = clamp(view.scale * factor, ZOOM.least, ZOOM.most);
  const [x, y, change] = [clientX - left, clientY - top, scale / view.scale];
  setView(x - (x - view.x) * change, y - (y - view.y) * change, scale);
}

// Fits the boxes that the search matches into the window, or all of them if it matches none.
function fit() {
  const matching = [...boxes.values()].filter((box) => !box.shape.classList.contains("dimmed"));
  let [left, top, right, bottom] = [Infinity, Infinity, -Infinity, -Infinity];
  for (const { x, y, width } of matching.length ? matching : boxes.values()) {
    [left, right] = [Math.min(left, x - width / 2), Math.max(right, x + width / 2)];
    [top, bottom] = [Math.min(top, y - BOX.height / 2), Math.max(bottom, y + BOX.height / 2)];
  }
  const { width, height } = svg.getBoundingClientRect();
  const fitting = Math.min((width - 2 * MARGIN) / (right - left), (height - 2 * MARGIN) / (bottom - top));
  const scale = clamp(fitting, ZOOM.least, ZOOM.mostToFit);
  setView((width - (left + right) * scale) / 2, (height - (top + bottom) * scale) / 2, scale);
}

// The page

const places = layOut();
const boxes = new Map(nodes.map((node) => [node.id, makeBox(node, places.get(node.id))]));
for (const { shape } of [...edges.map(makeArrow), ...boxes.values()]) scene.append(shape);
for (const box of boxes.values()) moveBox(box, box.x, box.y);

for (const [kind, colour] of Object.entries(COLOURS)) {
  const swatch = element("i");
  swatch.style.background = colour;
  const count = nodes.filter((node) => kindOf(node) === kind).length;
  document.getElementById("legend").append(element("span", swatch, `${count} ${kind}`));
}

document.getElementById("find").addEventListener("input", ({ target }) => {
  const wanted = target.value.trim().toLowerCase();
  const matches = (node) => `${node.capsule_name} ${node.exit_status}`.toLowerCase().includes(wanted);
  for (const { node, shape } of boxes.values()) shape.classList.toggle("dimmed", !matches(node));
  fit();
});

fit();
addEventListener("resize", fit);

const boxAt = (event) => boxes.get(event.target.closest(".node")?.dataset.id);
const pointers = new Map(); // those that are down, by id: each one's last place, and the box that it pressed

svg.addEventListener("pointerover", (event) => pointers.size || hover(boxAt(event)));
svg.addEventListener("pointerleave", (event) => event.pointerType === "touch" || hover(null));
for (const box of boxes.values()) box.shape.addEventListener("focus", () => hover(box));

svg.addEventListener("pointerdown", (event) => {
  if (event.button) return;
  svg.setPointerCapture(event.pointerId);
  pointers.set(event.pointerId, { x: event.clientX, y: event.clientY, box: boxAt(event), hasMoved: false });
  if (boxAt(event)) highlight("selected", boxAt(event));
});

// One pointer drags a box or the background. Two pinch to zoom.
svg.addEventListener("pointermove", ({ pointerId, clientX: x, clientY: y }) => {
  const pointer = pointers.get(pointerId);
  if (!pointer) return;
  const [dx, dy] = [x - pointer.x, y - pointer.y];
  if (!pointer.hasMoved && Math.hypot(dx, dy) < DRAG_PIXELS) return;
  const other = [...pointers.values()].find((each) => each !== pointer);
  if (other) {
    const distance = (from) => Math.hypot(from.x - other.x, from.y - other.y) || 1;
    zoom(distance({ x, y }) / distance(pointer), other.x, other.y);
  } else if (pointer.box) {
    moveBox(pointer.box, pointer.box.x + dx / view.scale, pointer.box.y + dy / view.scale);
  } else {
    setView(view.x + dx, view.y + dy, view.scale);
  }
  Object.assign(pointer, { x, y, hasMoved: true });
  hover(null);
});

for (const type of ["pointerup", "pointercancel"]) {
  svg.addEventListener(type, ({ pointerId }) => {
    const pointer = pointers.get(pointerId);
    if (pointer && !pointer.hasMoved) highlight("selected", pointer.box);
    pointers.delete(pointerId);
  });
}

svg.addEventListener(
  "wheel",
  (event) => {
    event.preventDefault();
    const pixels = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? event.deltaY : event.deltaY * 30;
    zoom(Math.exp(-pixels / 500), event.clientX, event.clientY);
    hover(null);
  },
  { passive: false },
);
