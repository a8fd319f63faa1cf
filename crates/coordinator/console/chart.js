// An area chart from zero, which stretches to its box.

import { svg } from "./dom.js";

/** @import { Point } from "./monitor.js" */

const SIZE = 100;
/** The peak stays this far up the box. */
const PEAK = 0.88;
const MIN_SPAN_MS = 15_000;

/** @param {Point[]} points */
export function bounds(points) {
  const endMs = points.at(-1)?.atMs ?? 0;
  const spanMs = Math.max(MIN_SPAN_MS, endMs - (points.at(0)?.atMs ?? 0));
  return { endMs, spanMs, peak: Math.max(0, ...points.map((point) => point.value)) };
}

/** @param {Point[]} points */
export function chart(points) {
  const { endMs, spanMs, peak } = bounds(points);
  const corners = points.map(({ atMs, value }) => [
    (SIZE * (1 - (endMs - atMs) / spanMs)).toFixed(2),
    (SIZE * (1 - (PEAK * value) / (peak || 1))).toFixed(2),
  ]);
  const line = corners.join(" ");
  const area = corners.length ? `${corners[0][0]},${SIZE} ${line} ${SIZE},${SIZE}` : "";
  const viewBox = `0 0 ${SIZE} ${SIZE}`;
  return svg(
    "svg",
    { class: "chart", viewBox, preserveAspectRatio: "none", "aria-hidden": "true" },
    svg("polygon", { points: area }),
    svg("polyline", { points: line }),
  );
}
