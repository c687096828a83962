// Draws a graph without cycles from left to right.

import { html, svg } from "./dom.js";

const [WIDTH, HEIGHT, GAP_ACROSS, GAP_DOWN] = [206, 46, 52, 12];

/** Puts each node in the column after its last input, as near to the height of its inputs as there is room. */
function arrange(nodes, edges) {
  const inputs = Map.groupBy(edges, ([, to]) => to);
  const inputsOf = (id) => inputs.get(id)?.map(([from]) => from) ?? [];
  const depths = new Map();
  const depth = (id) => {
    if (!depths.has(id)) depths.set(id, 0).set(id, Math.max(-1, ...inputsOf(id).map(depth)) + 1);
    return depths.get(id);
  };
  const columns = Object.values(Object.groupBy(nodes, ({ id }) => depth(id)));
  const places = new Map();
  columns.forEach((column, across) => {
    const wanted = ({ id }) => inputsOf(id).reduce((sum, from, _, all) => sum + (places.get(from)?.y ?? 0) / all.length, 0);
    const order = column.map((node) => ({ id: node.id, wanted: wanted(node) })).sort((a, b) => a.wanted - b.wanted);
    let free = -Infinity;
    for (const place of order) free = (place.y = Math.max(place.wanted, free)) + HEIGHT + GAP_DOWN;
    const drift = order.reduce((sum, place) => sum + (place.y - place.wanted) / order.length, 0);
    for (const { id, y } of order) places.set(id, { x: across * (WIDTH + GAP_ACROSS), y: y - drift });
  });
  return places;
}

const cut = (text, most) => (text.length > most ? `${text.slice(0, most / 2)}…${text.slice(1 - most / 2)}` : text);

/** A node has an `id`, a `name`, a `caption`, `classes` and an optional `href`. An edge is two ids. */
export function graph(nodes, edges) {
  const places = arrange(nodes, edges);
  const [xs, ys] = ["x", "y"].map((key) => [...places.values()].map((place) => place[key]));
  const top = Math.min(...ys) - 2;
  const [width, height] = [Math.max(...xs) + WIDTH + 4, Math.max(...ys) - top + HEIGHT + 2];
  const curve = (edge) => {
    const [from, to] = edge.map((id) => places.get(id));
    const [x1, y1, y2] = [from.x + WIDTH, from.y + HEIGHT / 2, to.y + HEIGHT / 2];
    return svg("path", { d: `M${x1},${y1}C${x1 + GAP_ACROSS / 2},${y1} ${to.x - GAP_ACROSS / 2},${y2} ${to.x},${y2}` });
  };
  const box = ({ id, name, caption, classes, href }) =>
    svg([href ? "a" : "g", ...classes].join("."), { href, transform: `translate(${places.get(id).x} ${places.get(id).y})`, "data-id": id },
      svg("title", `${name}\n${caption}`),
      svg("rect.box", { width: WIDTH, height: HEIGHT, rx: 7 }),
      svg("rect.stripe", { x: 6, y: 8, width: 4, height: HEIGHT - 16, rx: 2 }),
      svg("text.kind", { x: 18, y: 18 }, cut(caption, 32)),
      svg("text.name", { x: 18, y: 35 }, cut(name, 24)));
  const canvas = html("div.scroll.canvas", svg("svg.graph", { width, height, viewBox: `-2 ${top} ${width} ${height}` }, edges.map(curve), nodes.map(box)));
  requestAnimationFrame(() => {
    const { x, y } = places.get((nodes.find(({ classes }) => classes.includes("focus")) ?? nodes[0]).id);
    canvas.scrollTo(x + (WIDTH - canvas.clientWidth) / 2, y - top + (HEIGHT - canvas.clientHeight) / 2);
  });
  return canvas;
}
