// One metric over time, with its bounds and failures.

import { svg } from "./dom.js";
import { instant, measured, words } from "./format.js";

const [WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [560, 180, 58, 548, 10, 154];

export const when = (point) => point.day ?? instant(point.checked_at / 1000);

/** Round values that span `low` to `high`. */
function ticks(low, high) {
  const margin = (high - low) * 0.08 || Math.abs(high) * 0.1 || 1;
  const rough = (high - low + 2 * margin) / 4;
  const step = [1, 2, 5, 10].map((factor) => factor * 10 ** Math.floor(Math.log10(rough))).find((size) => size >= rough);
  const [first, last] = [Math.floor(Math.max(low - margin, low < 0 ? -Infinity : 0) / step), Math.ceil((high + margin) / step)];
  return Array.from({ length: Math.min(last - first, 8) + 1 }, (_, at) => (first + at) * step);
}

export function chart(points, label) {
  const numbers = points.flatMap((point) => [point.value, point.lower_bound, point.upper_bound]).filter(Number.isFinite);
  // A year of short intervals has more numbers than a call takes arguments.
  const extreme = (pick) => numbers.reduce((a, b) => pick(a, b));
  const levels = numbers.length ? ticks(extreme(Math.min), extreme(Math.max)) : [0, 1];
  const time = (point) => (point.day ? Date.parse(point.day.replace(/\/.*/, "Z")) : point.checked_at / 1000);
  const [start, end] = [time(points[0]), time(points.at(-1))];
  const x = (point) => LEFT + 8 + (RIGHT - LEFT - 16) * (end > start ? (time(point) - start) / (end - start) : 0.5);
  const y = (value) => BOTTOM - ((BOTTOM - TOP) * (value - levels[0])) / (levels.at(-1) - levels[0]);
  // A value that is missing leaves a gap.
  const line = (places, key) => places.map(([at, point], index) =>
    Number.isFinite(point[key]) ? `${Number.isFinite(places[index - 1]?.[1][key]) ? "L" : "M"}${at},${y(point[key])}` : "").join("");
  const places = points.map((point) => [x(point), point]);
  const toEdges = [[LEFT, points[0]], ...places, [RIGHT, points.at(-1)]];
  const edge = (key, otherwise) => toEdges.map(([at, point]) => `${at},${point[key] === null ? otherwise : y(point[key])}`);
  const isBounded = points.some((point) => point.lower_bound !== null || point.upper_bound !== null);
  const short = (value) => value.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 5 });
  const dot = (point) => svg(point.status === "passed" ? "circle.busy" : "circle.bad",
    { cx: x(point), cy: Number.isFinite(point.value) ? y(point.value) : BOTTOM, r: point.status !== "passed" ? 4.5 : points.length > 60 ? 1.5 : 2.75 },
    svg("title", `${when(point)}: ${measured(point.value)}, ${words(point.status)}`));
  return svg("svg.chart", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": label },
    levels.map((level) => [
      svg("line.rule", { x1: LEFT, x2: RIGHT, y1: y(level), y2: y(level) }),
      svg("text", { x: LEFT - 8, y: y(level) + 4, "text-anchor": "end" }, short(level)),
    ]),
    isBounded && svg("polygon.band", { points: [...edge("upper_bound", TOP), ...edge("lower_bound", BOTTOM).reverse()].join(" ") }),
    svg("path.bound", { d: line(toEdges, "lower_bound") + line(toEdges, "upper_bound") }),
    svg("path.values", { d: line(places, "value") }),
    points.map(dot),
    svg("text", { x: end > start ? LEFT : x(points[0]), y: HEIGHT - 6, "text-anchor": end > start ? "start" : "middle" }, when(points[0])),
    end > start && svg("text", { x: RIGHT, y: HEIGHT - 6, "text-anchor": "end" }, when(points.at(-1))));
}
