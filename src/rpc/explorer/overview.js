// The first screen, which answers "is the network healthy?".

import { chart, rate } from "./chart.js";
import { badge, card, el, empty, fill, muted, table } from "./dom.js";
import { graph, MOST_PARTIES } from "./graph.js";
import { live } from "./live.js";
import { now } from "./rpc.js";
import { accountLink, ago, amount, blockLink, change, count, duration, number, protocol, shortCode } from "./words.js";

const LISTED_BLOCKS = 7;

const isUp = (validator) => validator.connected && validator.voting;

const hasCheated = (validator) => live.status.evidence.includes(validator.name);

/** How many more may fail. The node counts a cheat that still votes as present, but nobody can rely on it. */
const spare = () => Math.max(0, live.status.spare - live.status.validators.filter(isUp).filter(hasCheated).length);

/** The tone, the headline and the explanation, worst news first. */
function diagnosis() {
  const { activity, name, quorum, validators, waiting_for } = live.status;
  if (live.connection !== "live") {
    return ["bad", `${name} is not answering`, "This is what it last said. The page reconnects by itself."];
  }
  const up = validators.filter(isUp).length;
  const tally = `${up} of ${count(validators.length, "validator")} ${up === 1 ? "is" : "are"} voting and a block needs ${quorum}`;
  if (activity === "stalled") {
    const waiting = waiting_for.length > 0 ? ` Waiting for ${waiting_for.join(", ")}.` : "";
    return ["bad", "The network is stalled", `${tally}.${waiting}`];
  }
  if (activity === "syncing") return ["warn", `${name} is catching up`, "What it shows may be out of date."];
  const allowance = `so ${spare() || "no"} more may fail.`;
  const cheats = validators.filter(hasCheated).map((validator) => validator.name);
  if (cheats.length > 0) {
    return [
      "warn",
      `Running, but ${cheats.join(", ")} voted twice`,
      `${tally}. A cheat counts as failed, ${allowance}`,
    ];
  }
  const margin = `${tally}, ${allowance}`;
  const down = validators.length - up;
  if (down > 0) return ["warn", `Running, with ${count(down, "validator")} out`, margin];
  return ["good", "The network is healthy", margin];
}

function figures() {
  const { height, time_ms, pending, oldest_pending_ms, quorum, validators } = live.status;
  const latest = live.blocks.at(-1)?.header;
  const head = latest?.height > height ? latest : { height, time_ms };
  const figure = (label, value, note) =>
    el("div", "", el("dt", "", label), el("dd", "", value), el("dd", "note", note));
  return [
    figure("Height", number(head.height), head.height > 0 ? `last block ${ago(head.time_ms)}` : "no blocks yet"),
    figure("Rate", rate(), "transactions a second"),
    figure("Pending", number(pending), pending > 0 ? `oldest ${duration(oldest_pending_ms)}` : "nothing is waiting"),
    figure("May still fail", number(spare()), `quorum ${quorum} of ${validators.length}`),
  ];
}

const isPbft = () => live.status.consensus === "pbft";

/** Under PBFT a view has its primary from the start. A leader must first be elected. */
const leads = (name) => name === live.status.primary && (isPbft() || !live.status.changing_primary);

function seat(validator) {
  const { name, connected, height, version, clock_skew_ms } = validator;
  const cheated = hasCheated(validator);
  const [tone, state] = isUp(validator)
    ? ["good", "Voting"]
    : connected
      ? ["warn", "Not voting"]
      : ["bad", "Unreachable"];
  const skew = Math.abs(clock_skew_ms) >= 1_000 && `clock ${duration(Math.abs(clock_skew_ms))} off`;
  const details = [height !== null && `height ${number(height)}`, version && `v${version}`, skew];
  return el(
    "li",
    { class: `seat ${cheated ? "bad" : tone}`, "data-name": name },
    el("p", "name", el("strong", "", name), leads(name) && badge(protocol().primary, "accent")),
    el("p", "", badge(state, `dot ${tone}`), cheated && badge("Voted twice", "bad")),
    el("p", "note", details.filter(Boolean).join(" · ") || "not heard yet"),
  );
}

function validators() {
  const { epoch, view } = live.status;
  const names = (label, nodes) => nodes.length > 0 && ` · ${label}: ${nodes.map((node) => node.name).join(", ")}`;
  const others = [names("joining", live.governance.joining), names("observers", live.governance.observers)];
  return [
    el("h2", "", "Validators ", muted(`epoch ${epoch} · ${protocol().view} ${view}`, others)),
    el("ul", "seats", live.status.validators.map(seat)),
    el("p", "note", `Blocks are ordered by ${protocol().name}, which assumes that ${protocol().assumption}.`),
  ];
}

/** The tone, the short label and the details of this node's link to a validator. */
function linkTo({ name, connected, link }) {
  if (!link)
    return connected ? ["warn dashed", "relayed", "heard only through others"] : ["bad dashed", "down", "not heard"];
  const trip = link.round_trip_ms === null ? "linked" : duration(link.round_trip_ms);
  const rate = link.bytes_per_s !== null && `${(link.bytes_per_s / 125_000).toFixed(1)} Mbit/s when last full`;
  const details = [
    link.round_trip_ms !== null && `round trip ${trip}`,
    rate,
    `${count(link.backlog_bytes, "byte")} waiting`,
  ];
  const isSlow = live.status.slow_links.includes(name);
  return [isSlow ? "warn" : "good", isSlow ? `slow, ${trip}` : trip, details.filter(Boolean).join(", ")];
}

function links() {
  const { name: own, validators, slow_disks } = live.status;
  const others = validators.filter(({ name }) => name !== own);
  if (others.length === 0) return empty("There is no other validator.");
  const isWell = (validator) => linkTo(validator)[0] === "good";
  const shown =
    others.length < MOST_PARTIES ? others : others.toSorted((a, b) => isWell(a) - isWell(b)).slice(0, MOST_PARTIES - 1);
  const party = ({ name, connected, sync_ms }) => {
    const note = !connected ? "unreachable" : sync_ms === null ? "" : `disk syncs in ${duration(sync_ms)}`;
    return { id: name, name, note, tone: !connected ? "bad" : slow_disks.includes(name) ? "warn" : "" };
  };
  const edge = (validator) => {
    const [tone, label, details] = linkTo(validator);
    return { from: own, to: validator.name, tone, label, title: `${own} to ${validator.name}: ${details}` };
  };
  return [
    graph(
      `The links of ${own}`,
      [{ id: own, name: own, note: "this node", tone: "accent" }, ...shown.map(party)],
      shown.map(edge),
    ),
    el(
      "p",
      "note",
      `Round trips from ${own}. Each member's explorer shows its own links.`,
      shown.length < others.length && ` These are ${shown.length} of ${others.length}, troubled ones first.`,
    ),
  ];
}

function evidence() {
  const item = ({ validator, first, second }) => {
    const votes = `two ${first.phase.toUpperCase()} votes in view ${first.view} of height `;
    const blocks = [", for ", shortCode(first.block), " and for ", shortCode(second.block), "."];
    return el("li", "", el("strong", "", validator), " signed ", votes, blockLink(first.height), blocks);
  };
  // One proof convicts, so each culprit is listed once.
  const proofs = [...new Map(live.evidence.map((proof) => [proof.validator, proof])).values()];
  return proofs.length > 0 && card("Evidence of double voting", el("ul", "list", proofs.map(item)));
}

function blocks() {
  const row = ({ header, certificate }) => [
    blockLink(header.height),
    [header.proposer, isPbft() && certificate.view > 0 && [" ", badge(`view ${certificate.view}`, "warn")]],
    muted(ago(header.time_ms)),
    number(header.transaction_count),
  ];
  const rows = live.blocks.slice(-LISTED_BLOCKS).reverse().map(row);
  if (rows.length === 0) return empty("None yet. An idle network makes no blocks.");
  return table(["Height", "Proposer", "?Age", ">Transactions"], rows);
}

function proposals() {
  const item = (proposal) => {
    const { id, transaction, proposer, approvals, expires_at_ms } = proposal;
    // Two thirds, whichever protocol orders the blocks.
    const needed = Math.ceil((2 * live.status.validators.length) / 3);
    const tally = `${approvals.length} of ${needed} approvals (${approvals.join(", ")})`;
    return el(
      "li",
      "",
      el(
        "p",
        "",
        el("a", { href: `#/tx/${transaction}` }, `Proposal ${id}`),
        `: ${proposer} proposes to `,
        change(proposal.change),
        ".",
      ),
      el("p", "note", `${tally} · expires in ${duration(expires_at_ms - now())}`),
    );
  };
  const open = live.governance.proposals.filter((proposal) => proposal.expires_at_ms > now());
  return open.length > 0 ? el("ul", "list", open.map(item)) : empty("No proposal is open.");
}

function assets() {
  const row = ({ code, issuer, supply }) => [el("strong", "", code), accountLink(issuer), amount(supply, code)];
  if (live.assets.length === 0) return empty("No asset is registered.");
  return table(["Asset", "?Issuer", ">Supply"], live.assets.map(row));
}

/** Returns the page's elements, and `draw`, which brings them up to date. */
export function overview() {
  const parts = [];
  const part = (tag, attributes, content) => {
    const element = el(tag, attributes);
    parts.push(() => fill(element, content(element)));
    return element;
  };
  const verdict = (element) => {
    const [tone, headline, explanation] = diagnosis();
    element.className = `verdict ${tone}`;
    return [el("h1", "", headline), el("p", "", explanation)];
  };
  // A list that moves cannot be clicked or tabbed through.
  const steadyBlocks = (element) =>
    element.matches(":has(tbody:hover), :focus-within") ? [...element.cloneNode(true).childNodes] : blocks();
  const content = [
    el("section", "card hero", part("div", { role: "status" }, verdict), part("dl", "figures", figures)),
    part("div", { id: "evidence" }, evidence),
    part("section", "", validators),
    el(
      "div",
      "columns",
      card("Transactions a second", part("div", "grow", chart)),
      card(["Latest blocks ", el("span", "paused muted", "paused")], part("div", { id: "blocks" }, steadyBlocks)),
      card("Links", part("div", { id: "links" }, links)),
      el(
        "div",
        "pile",
        card("Assets", part("div", "", assets)),
        card("Open proposals", part("div", { id: "proposals" }, proposals)),
      ),
    ),
  ];
  const draw = () => {
    for (const drawPart of parts) drawPart();
  };
  draw();
  return { title: "Overview", content, draw };
}
