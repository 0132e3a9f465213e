// An account's movements, filtered by date and reference, with its statement to download.

import { card, el, empty, muted, pager, step, table } from "./dom.js";
import { downloadButton } from "./download.js";
import { fetchMovements, PAGE, rangeOf } from "./history.js";
import { statementCsv, statementProof } from "./statement.js";
import { accountLink, amount, count, delta, number, quoted, time } from "./words.js";

const SHOWN = 25;
/** How many movements one search for a reference reads, before it offers to go on. */
const SEARCHED = 20_000;

const KINDS = { queue: "Transfer", settle: "Settlement" };

/** From the query of a URL. */
export function filterOf(query) {
  const given = new URLSearchParams(query);
  const day = (name) => {
    const text = given.get(name) ?? "";
    return /^\d{4}-\d\d-\d\d$/.test(text) && !Number.isNaN(Date.parse(text)) ? text : "";
  };
  return { from: day("from"), to: day("to"), reference: given.get("reference")?.trim() ?? "" };
}

export const isFiltered = (filter) => Object.values(filter).some(Boolean);

export function accountUrl(address, filter, upTo = "") {
  const query = new URLSearchParams(Object.entries(filter).filter(([, value]) => value)).toString();
  return `#/account/${address}${upTo && `/${upTo}`}${query && `?${query}`}`;
}

function filterForm(address, filter) {
  const field = (label, name, type) => el("label", "", label, el("input", { name, type, value: filter[name] }));
  const form = el(
    "form",
    "filter",
    field("From", "from", "date"),
    field("To", "to", "date"),
    field("Reference", "reference", "search"),
    el("button", { type: "submit" }, "Filter"),
    step("Clear", isFiltered(filter) && accountUrl(address, {})),
  );
  form.onsubmit = (event) => {
    event.preventDefault();
    location.hash = accountUrl(address, Object.fromEntries(new FormData(form)));
  };
  return form;
}

/** The newest matches in a range, newest first, and the number down to which it has read. */
async function search(address, [after, last], reference) {
  const matches = (moved) => moved.reference.toLowerCase().includes(reference.toLowerCase());
  const floor = Math.max(after, last - SEARCHED);
  const found = [];
  for (let top = last; top > floor; top -= PAGE) {
    const page = await fetchMovements(address, [Math.max(floor, top - PAGE), top]);
    found.push(...page.filter(matches).reverse());
    if (found.length >= SHOWN) return [found.slice(0, SHOWN), found[SHOWN - 1].seq - 1];
  }
  return [found, floor];
}

async function latest(address, [after, last]) {
  const floor = Math.max(after, last - SHOWN);
  return [(await fetchMovements(address, [floor, last])).reverse(), floor];
}

function row(moved) {
  const kind = KINDS[moved.kind] ?? moved.kind[0].toUpperCase() + moved.kind.slice(1);
  return [
    el("a", { href: `#/tx/${moved.hash}`, "aria-label": `Transaction of movement ${moved.seq}` }, number(moved.seq)),
    time(moved.time_ms),
    [kind, moved.counterparty && [muted(direction(moved)), accountLink(moved.counterparty)]],
    moved.reference && quoted(moved.reference),
    delta(moved),
    amount(moved.balance_after, moved.asset),
  ];
}

function direction({ kind, delta }) {
  if (kind === "hold") return " for ";
  if (kind === "capture" || kind === "release") return " with ";
  return delta.startsWith("-") ? " to " : " from ";
}

async function list(address, total, upTo, filter) {
  if (total === 0) return empty("None yet.");
  if (filter.to && filter.to < filter.from) return empty("The last day is before the first.");
  const [first, newest] = await rangeOf(address, total, filter);
  if (first === newest) return empty("Nothing moved on these days.");
  const last = Math.max(first + 1, Math.min(upTo, newest));
  const [found, floor] = await (filter.reference ? search : latest)(address, [first, last], filter.reference);
  const span = `${number(floor + 1)} to ${number(last)} of ${number(total)}`;
  const newer = !filter.reference && last + SHOWN < newest ? last + SHOWN : "";
  const headings = ["No.", "Time", "Kind", "Reference", ">Change", ">Balance after"];
  return [
    found.length > 0
      ? el("div", "movements", table(headings, found.map(row)))
      : empty("No reference here has this text."),
    pager(
      muted(filter.reference ? `${count(found.length, "movement")} found among ${span}` : span),
      step(filter.reference ? "Newest" : "Newer", last < newest && accountUrl(address, filter, newer)),
      step("Older", floor > first && accountUrl(address, filter, floor)),
    ),
  ];
}

export async function movementsCard(address, total, upTo, filter) {
  const days = filter.from || filter.to ? "these days, in UTC" : "all time";
  return card(
    "Movements",
    filterForm(address, filter),
    await list(address, total, upTo, filter),
    el(
      "div",
      "pager downloads",
      muted(`The statement of ${days}`),
      downloadButton("statement-csv", "Download CSV", () => statementCsv(address, filter)),
      downloadButton("statement", "Download proof", () => statementProof(address, filter)),
    ),
  );
}
