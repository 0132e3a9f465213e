// Puts the ledger's values, operations and proposals into plain words.

import { badge, el, muted } from "./dom.js";
import { live } from "./live.js";
import { now } from "./rpc.js";

export const number = new Intl.NumberFormat("en-US").format;
export const count = (n, noun) => `${number(n)} ${noun}${Number(n) === 1 ? "" : "s"}`;
const short = (text) => `${text.slice(0, 9)}…${text.slice(-5)}`;
const link = (href, text) => el("a", { href, class: "id", title: text }, short(text));

export const code = (text) => el("code", "", text);
export const shortCode = (text) => el("span", { class: "id", title: text }, short(text));
/** Only the members' vote gives a name, so an account cannot pass itself off as another. */
export const accountName = (address) => live.names.get(address) ?? short(address);
export const accountLink = (address) =>
  el(
    "a",
    { href: `#/account/${address}`, class: live.names.has(address) ? "named" : "id", title: address },
    accountName(address),
  );
export const transactionLink = (hash) => link(`#/tx/${hash}`, hash);
export const blockLink = (height) => el("a", { href: `#/block/${height}` }, number(height));

/** A user's text, with control and direction characters spelt out so that it cannot disguise what is around it. */
export function quoted(text) {
  const spell = (character) => `\\u{${character.codePointAt(0).toString(16)}}`;
  return el("bdi", "quoted", text.replace(/[\p{Cc}\p{Bidi_Control}\p{Zl}\p{Zp}]/gu, spell));
}

/** Units or a delta as a plain decimal, or null if the asset is unknown. They may pass 2^53, so they never become a Number. */
export function decimal(units, asset) {
  const decimals = live.assets.find((known) => known.code === asset)?.decimals;
  if (decimals === undefined) return null;
  const digits = units.replace("-", "").padStart(decimals + 1, "0");
  const fraction = decimals > 0 ? `.${digits.slice(-decimals)}` : "";
  return `${units.startsWith("-") ? "-" : ""}${digits.slice(0, digits.length - decimals)}${fraction}`;
}

export function amountText(units, asset) {
  const grouped = decimal(units, asset)?.replace(/\d+/, (whole) => number(BigInt(whole)));
  return grouped ? `${grouped.replace("-", "−")} ${asset}` : `${count(BigInt(units), "unit")} of ${asset}`;
}

export const amount = (units, asset) => el("span", "amount", amountText(units, asset));
export const delta = (moved) =>
  el("span", moved.delta.startsWith("-") ? "" : "credit", amount(moved.delta, moved.asset));

export function time(ms) {
  const date = new Date(ms);
  if (Number.isNaN(date.getTime())) return "the far future";
  return el("time", { datetime: date.toISOString() }, date.toISOString().replace("T", " ").replace(/\..*/, " UTC"));
}

export function duration(ms) {
  const units = { d: 86_400_000, h: 3_600_000, min: 60_000, s: 1_000 };
  const [unit, size] = Object.entries(units).find(([, size]) => ms >= size) ?? ["ms", 1];
  return `${Math.round(ms / size)} ${unit}`;
}

export const ago = (ms) => (now() - ms < 2_000 ? "just now" : `${duration(now() - ms)} ago`);

const UNPAID = { waiting: ["Queued", "warn"], cancelled: ["Cancelled", "bad"], lapsed: ["Lapsed", "bad"] };

/** A transaction that has queued a payment has committed, and yet may not have paid. */
export function standing({ status, queued = [] }) {
  const unpaid = queued.find((payment) => payment.status in UNPAID);
  if (unpaid) return badge(...UNPAID[unpaid.status]);
  if (queued.length > 0) return badge("Settled", "good");
  const tones = { committed: "good", failed: "bad", rejected: "bad", pending: "warn" };
  return badge(status[0].toUpperCase() + status.slice(1), tones[status]);
}

/** A template whose values may be elements. */
const say = (strings, ...values) => strings.map((text, i) => [text, values[i]]);
const who = accountLink;

const CHANGES = {
  add_validator: (c) => say`add the validator ${c.name}, with node key ${shortCode(c.key)} and admin ${who(c.admin)}`,
  remove_validator: (c) => `remove the validator ${c.name}`,
  replace_key: (c) => say`replace the node key of ${c.name} with ${shortCode(c.key)}`,
  replace_admin: (c) => say`make ${who(c.admin)} the admin of ${c.name}`,
  add_observer: (c) => say`admit the observer ${c.name}, with key ${shortCode(c.key)}`,
  remove_observer: (c) => `remove the observer ${c.name}`,
  register_asset: (c) => say`register ${c.code}, with ${count(c.decimals, "decimal")}, issued by ${who(c.issuer)}`,
  freeze: (c) => say`freeze ${who(c.account)}`,
  unfreeze: (c) => say`unfreeze ${who(c.account)}`,
  set_params: (c) => `set ${c.values.map(([name, value]) => `${name} to ${number(value)}`).join(", ")}`,
  upgrade: (c) => `raise the protocol version to ${c.protocol_version}`,
  name: (c) => say`give the name ${c.name} to ${who(c.account)}`,
  unname: (c) => `take the name ${c.name} out of the directory`,
  revoke_registrar: (c) => say`stop the line of ${who(c.registrar)} from opening accounts`,
  restore_registrar: (c) => say`let the line of ${who(c.registrar)} open accounts again`,
  freeze_line: (c) => say`freeze the line of ${who(c.registrar)}`,
  unfreeze_line: (c) => say`unfreeze the line of ${who(c.registrar)}`,
  remove_servicer: (c) => say`free ${who(c.account)} of its servicer`,
};

export const change = (value) => CHANGES[value.type](value);

const money = (o) => amount(o.units, o.asset);

/** A capture does not name its asset; its movements do. */
function captured(operation, movement) {
  return movement ? amount(operation.units, movement.asset) : count(BigInt(operation.units), "unit");
}

const anyOf = (o) => say`any ${o.threshold} of ${commas(o.keys.map(shortCode))}`;
const transactionOf = (id) => id.split(":")[0];
export const paymentLink = (id) => link(`#/tx/${transactionOf(id)}`, id);

const OPERATIONS = {
  transfer: (o) => say`${who(o.from)} pays ${money(o)} to ${who(o.to)}`,
  open: (o) => say`${who(o.by)} opens the account ${who(o.address)}${o.registrar && " as a registrar"}`,
  mint: (o) => say`${who(o.by)} mints ${money(o)} for ${who(o.to)}`,
  burn: (o) => say`${who(o.by)} burns ${money(o)}`,
  set_keys: (o) => say`${who(o.account)} changes its keys to ${anyOf(o)}`,
  hold: (o) => say`${who(o.from)} reserves ${money(o)} for ${who(o.to)} until ${time(o.deadline_ms)}`,
  capture: (o, movement) => say`${who(o.by)} captures ${captured(o, movement)} from hold ${o.hold} of ${who(o.payer)}`,
  release: (o) => say`${who(o.by)} releases hold ${o.hold} of ${who(o.payer)}`,
  propose: (o) => say`${who(o.by)} proposes to ${change(o.change)}`,
  approve: (o) => say`${who(o.by)} approves proposal ${o.proposal}`,
  ready: (o) => say`The node ${shortCode(o.node)} says that it is ready to validate`,
  queue: (o) =>
    say`${who(o.from)} queues ${money(o)} for ${who(o.to)}${o.urgent && ", urgently,"} until ${time(o.deadline_ms)}`,
  cancel_queued: (o) => say`${who(o.by)} cancels the queued payment ${paymentLink(o.payment)}`,
  prioritise: (o) =>
    say`${who(o.by)} makes the queued payment ${paymentLink(o.payment)} ${o.urgent ? "urgent" : "normal"}`,
  settle: (o) =>
    say`${shortCode(o.by)} settles ${count(o.payments.length, "payment")}${o.lapsed.length > 0 && `, and clears away ${o.lapsed.length} that lapsed`}`,
  set_servicer: (o) =>
    o.servicer
      ? say`${who(o.account)} makes ${who(o.servicer)} its servicer, with a recovery delay of ${duration(o.recovery_delay_ms)}`
      : say`${who(o.account)} does without a servicer`,
  set_blocked: (o) => say`${who(o.by)} ${o.blocked ? "blocks" : "unblocks"} ${who(o.account)}`,
  start_recovery: (o) => say`${who(o.by)} starts to hand ${who(o.account)} to ${anyOf(o)}`,
  complete_recovery: (o) => say`${who(o.by)} hands ${who(o.account)} to ${anyOf(o)}`,
  object: (o) => say`${who(o.account)} objects to its recovery`,
  publish_key: (o) => say`${who(o.account)} publishes the sealing key ${shortCode(o.key)}`,
  attach: (o) => say`${who(o.by)} adds a sealed text to that payment`,
};

export const commas = (items) => items.map((item, i) => [i > 0 && ", ", item]);

/** One operation of an entry's transaction as a sentence. */
export function sentence({ transaction, outcome }, index) {
  const operation = transaction.operations[index];
  if (!operation) return "An empty transaction, which only spends its nonce.";
  const movement = outcome?.movements.find((moved) => moved.operation === index);
  const reference = operation.reference !== "" && operation.reference;
  return [
    OPERATIONS[operation.type](operation, movement),
    reference && [muted(", reference "), quoted(reference)],
    ".",
  ];
}

const LEADER = { primary: "Leader", assumption: "no validator lies" };
const PROTOCOLS = {
  pbft: { name: "PBFT", view: "view", primary: "Primary", assumption: "fewer than a third of the validators lie" },
  raft: { name: "Raft", view: "term", ...LEADER },
  paxos: { name: "Multi-Paxos", view: "ballot", ...LEADER },
};

/** The network's protocol: its name, its words for a view and a primary, and what its proofs assume. */
export const protocol = () => PROTOCOLS[live.status.consensus];
