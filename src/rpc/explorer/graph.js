// Draws parties on a ring, with lines or arrows between them.

import { svg } from "./dom.js";

const [WIDTH, HEIGHT] = [640, 360];
const [BOX_WIDTH, BOX_HEIGHT] = [136, 44];
/** With more lines than this their labels would cover each other, so they show only on hover. */
const MOST_LABELS = 9;
/** More parties do not fit on the ring. */
export const MOST_PARTIES = 10;

const between = (a, b, share) => ({ x: a.x + (b.x - a.x) * share, y: a.y + (b.y - a.y) * share });
const point = ({ x, y }) => `${x.toFixed(1)},${y.toFixed(1)}`;
const fitted = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);

function placeOf(index, count) {
  // Two stand side by side, and any other ring has one at the top.
  const angle = 2 * Math.PI * (index / count - (count === 2 ? 0.5 : 0.25));
  const [across, down] = [(WIDTH - BOX_WIDTH) / 2 - 4, (HEIGHT - BOX_HEIGHT) / 2 - 4];
  const depth = count === 3 ? (Math.sin(angle) + 0.25) / 0.75 : Math.sin(angle);
  return { x: WIDTH / 2 + across * Math.cos(angle), y: HEIGHT / 2 + down * depth };
}

/** Where the line from a box's centre towards `other` leaves the box. */
function rim(centre, other) {
  const [dx, dy] = [Math.abs(other.x - centre.x), Math.abs(other.y - centre.y)];
  return between(centre, other, Math.min((BOX_WIDTH / 2 + 5) / dx, (BOX_HEIGHT / 2 + 5) / dy));
}

function line({ title, tone = "", weight = 0, isArrow, hasOpposite }, from, to) {
  const length = Math.hypot(to.x - from.x, to.y - from.y);
  const [middle, bend] = [between(from, to, 0.5), hasOpposite ? 44 / length : 0];
  const control = { x: middle.x + (to.y - from.y) * bend, y: middle.y - (to.x - from.x) * bend };
  const [start, end] = [rim(from, control), rim(to, control)];
  const turn = (Math.atan2(end.y - control.y, end.x - control.x) * 180) / Math.PI;
  const stop = isArrow ? between(end, control, 9 / Math.hypot(end.x - control.x, end.y - control.y)) : end;
  const shape = svg(
    "g",
    `edge ${tone}`,
    svg("title", "", title),
    svg("path", { d: `M${point(start)} Q${point(control)} ${point(stop)}`, "stroke-width": 1.5 + 3 * weight }),
    isArrow && svg("polygon", { points: "0,0 -13,6 -13,-6", transform: `translate(${point(end)}) rotate(${turn})` }),
  );
  return { shape, labelAt: between(between(start, end, hasOpposite ? 0.36 : 0.5), control, hasOpposite ? 0.5 : 0) };
}

function box({ id, name, note, tone = "", href }, { x, y }) {
  const frame = { x: -BOX_WIDTH / 2, y: -BOX_HEIGHT / 2, width: BOX_WIDTH, height: BOX_HEIGHT, rx: 10 };
  return svg(
    href ? "a" : "g",
    { class: `party ${tone}`, transform: `translate(${point({ x, y })})`, href: href ?? "", "data-id": id },
    svg("title", "", `${name}: ${note}`),
    svg("rect", frame),
    svg("text", { y: -3, class: "name" }, fitted(name, 15)),
    svg("text", { y: 13 }, fitted(note, 21)),
  );
}

/** `parties` have an `id`, a `name` and a `note`. `edges` lead `from` one id `to` another, and have a `label` and a `title`. */
export function graph(description, parties, edges) {
  const places = new Map(parties.map(({ id }, index) => [id, placeOf(index, parties.length)]));
  const drawn = edges
    .filter(({ from, to }) => from !== to && places.has(from) && places.has(to))
    .map((edge) => {
      const hasOpposite = edges.some(({ from, to }) => from === edge.to && to === edge.from);
      return { ...edge, ...line({ ...edge, hasOpposite }, places.get(edge.from), places.get(edge.to)) };
    });
  const label = ({ label, labelAt: { x, y } }) => svg("text", { x, y: y + 4, class: "label" }, label);
  const frame = parties.length > 2 ? `0 0 ${WIDTH} ${HEIGHT}` : `0 ${HEIGHT / 2 - 60} ${WIDTH} 120`;
  return svg(
    "svg",
    { class: "graph", viewBox: frame, role: "group", "aria-label": description },
    drawn.map(({ shape }) => shape),
    drawn.length <= MOST_LABELS && drawn.map(label),
    parties.map((party) => box(party, places.get(party.id))),
  );
}
