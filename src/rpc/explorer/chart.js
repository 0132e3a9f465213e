// The chart of transactions a second.

import { el, svg } from "./dom.js";
import { CHART_SECONDS, live } from "./live.js";
import { now } from "./rpc.js";
import { count, number } from "./words.js";

const AVERAGED_SECONDS = 5;

/** The count for each whole second of the chart, oldest first; null before the page was counting. */
function series() {
  const first = Math.floor(now() / 1_000) - CHART_SECONDS;
  const at = (second) => (second < live.countedFrom ? null : (live.counts.get(second) ?? 0));
  return Array.from({ length: CHART_SECONDS }, (_, i) => at(first + i));
}

export function rate() {
  const recent = series()
    .slice(-AVERAGED_SECONDS)
    .filter((value) => value !== null);
  if (recent.length === 0) return "–";
  const mean = recent.reduce((sum, value) => sum + value) / recent.length;
  return number(mean < 10 ? Number(mean.toFixed(1)) : Math.round(mean));
}

/** A round number at or above the peak, whose half is whole too. */
function ceiling(peak) {
  const magnitude = 10 ** Math.floor(Math.log10(Math.max(peak, 1)));
  return [2, 4, 6, 8, 10].map((step) => step * magnitude).find((top) => top >= peak);
}

export function chart() {
  const values = series();
  const peak = Math.max(...values);
  const top = ceiling(peak);
  const bar = (value, i) => {
    if (value === null) return null;
    const height = Math.max((100 * value) / top, 1);
    const shape = { x: i + 0.14, y: 100 - height, width: 0.72, height, class: value > 0 ? "" : "zero" };
    return svg("rect", shape, svg("title", "", `${count(value, "transaction")}, ${CHART_SECONDS - i} s ago`));
  };
  const rule = (y) => svg("line", { x1: 0, x2: CHART_SECONDS, y1: y, y2: y });
  const labels = (name, texts) => el("div", { class: name, "aria-hidden": true }, texts.map(label));
  const frame = {
    viewBox: `0 0 ${CHART_SECONDS} 100`,
    preserveAspectRatio: "none",
    role: "img",
    "aria-label": `Transactions a second over the last minute. The peak is ${number(peak)}.`,
  };
  return el(
    "div",
    "chart",
    labels("scale", [top, top / 2, 0].map(number)),
    svg("svg", frame, [0, 50, 100].map(rule), values.map(bar)),
    labels("axis", [`${CHART_SECONDS} s ago`, `${CHART_SECONDS / 2} s`, "now"]),
  );
}

const label = (text) => el("span", "", text);
