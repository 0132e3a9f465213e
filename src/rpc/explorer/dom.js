// Builds elements. A string always becomes a text node, never markup.

/** Fills an element. `attributes` may be just a class; children may nest, and false or null ones are skipped. */
function build(element, attributes, children) {
  const named = typeof attributes === "string" ? { class: attributes } : attributes;
  for (const [name, value] of Object.entries(named)) {
    if (value !== "") element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter((child) => child !== false && child != null));
  return element;
}

export function el(tag, attributes = "", ...children) {
  return build(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes, ...children) {
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** Replaces the content unless it is the same, and keeps the keyboard's place. */
export function fill(target, ...children) {
  const next = build(target.cloneNode(), "", children);
  if (next.isEqualNode(target)) return;
  const stops = () => [...target.querySelectorAll("a, button, input, [tabindex]")];
  const focused = stops().indexOf(document.activeElement);
  target.replaceChildren(...next.childNodes);
  stops()[focused]?.focus({ preventScroll: true });
}

export const badge = (text, tone = "") => el("span", `badge ${tone}`, text);
export const muted = (...children) => el("span", "muted", children);
export const card = (title, ...children) => el("section", "card", el("h2", "", title), children);
export const heading = (title, ...beside) => el("div", "heading", el("h1", "", title), beside);
export const step = (label, href) => href && el("a", { class: "button", href }, label);
export const pager = (...children) => el("nav", { class: "pager", "aria-label": "Pages" }, children);
export const empty = (...children) => el("p", "empty", children);

/** A heading that starts with ">" marks a column of figures, and one with "?" a column that phones leave out. */
export function table(headings, rows) {
  const classes = headings.map((text) =>
    `${text.includes(">") ? "figure" : ""} ${text.includes("?") ? "wide" : ""}`.trim(),
  );
  const head = headings.map((text, i) => el("th", { class: classes[i], scope: "col" }, text.replace(/^[>?]+/, "")));
  const row = (cells) => cells.map((cell, i) => el("td", classes[i], cell));
  const body = rows.map((cells) => el("tr", "", row(cells)));
  return el("div", "scroll", el("table", "", el("thead", "", el("tr", "", head)), el("tbody", "", body)));
}

/** A table whose rows take two lines on a phone. */
export const stacked = (headings, rows) => el("div", "stacked", table(headings, rows));

export function notice(title, ...explanation) {
  const back = el("p", "", el("a", { href: "#/" }, "Back to the overview"));
  return { title, content: el("section", "card notice", el("h1", "", title), el("p", "muted why", explanation), back) };
}

/** A list of labelled values. One that is false or missing is left out. */
export function facts(values) {
  const shown = Object.entries(values).filter(([, value]) => value !== false && value != null);
  const pairs = shown.map(([label, value]) => [el("dt", "", label), el("dd", "", value)]);
  return el("dl", "facts", pairs);
}
