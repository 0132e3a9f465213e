// The pages for one block, transaction or account. Each gives its title and content, and says whether they can change.

import { badge, card, el, empty, facts, muted, table } from "./dom.js";
import { live } from "./live.js";
import { call, keepDigits } from "./rpc.js";
import { accountExtras, transactionExtras } from "./settlement.js";
import {
  accountLink,
  amount,
  blockLink,
  code,
  commas,
  count,
  number,
  protocol,
  quoted,
  sentence,
  standing,
  time,
  transactionLink,
} from "./words.js";

const TRANSACTIONS_A_PAGE = 50;
const MOVEMENTS_A_PAGE = 25;

const heading = (title, ...beside) => el("div", "heading", el("h1", "", title), beside);
const step = (label, href) => href && el("a", { class: "button", href }, label);
const pager = (...children) => el("nav", { class: "pager", "aria-label": "Pages" }, children);
const change = ({ delta, asset }) => el("span", delta.startsWith("-") ? "" : "credit", amount(delta, asset));

export function notice(title, ...explanation) {
  const back = el("p", "", el("a", { href: "#/" }, "Back to the overview"));
  return { title, content: el("section", "card notice", el("h1", "", title), el("p", "muted why", explanation), back) };
}

function transactionList(height, entries, page) {
  const first = (page - 1) * TRANSACTIONS_A_PAGE;
  const shown = entries.slice(first, first + TRANSACTIONS_A_PAGE);
  if (shown.length === 0) return empty("None.");
  const item = (entry) => {
    const more = entry.transaction.operations.length - 1;
    const what = el("p", "", sentence(entry, 0), more > 0 && muted(` And ${count(more, "more operation")}.`));
    return el("li", "", transactionLink(entry.hash), what, standing(entry));
  };
  const last = first + shown.length;
  const pages = pager(
    muted(`${number(first + 1)} to ${number(last)} of ${number(entries.length)}`),
    step("Earlier", page > 1 && `#/block/${height}/${page - 1}`),
    step("Later", last < entries.length && `#/block/${height}/${page + 1}`),
  );
  return [el("ul", "list entries", shown.map(item)), shown.length < entries.length && pages];
}

export async function blockPage(heightText, page = "1") {
  const height = Number(heightText);
  const { hash, header, transactions, certificate } = await call("get_block", { height });
  const title = `Block ${number(height)}`;
  const neighbours = pager(
    step("Previous", height > 0 && `#/block/${height - 1}`),
    step("Next", `#/block/${height + 1}`),
  );
  const details = facts({
    Time: time(header.time_ms),
    "Proposed by": height > 0 && header.proposer,
    "Certified by": height > 0 && [certificate.signers.toSorted().join(", "), muted(` in ${protocol().view} ${certificate.view}, assuming that ${protocol().assumption}`)],
    Epoch: number(header.epoch),
    Hash: code(hash),
    [height > 0 ? "Parent" : "Chain id"]: code(header.parent),
    "State root": code(header.state_root),
  });
  const content = [
    heading(title, height > 0 ? badge("Final", "good") : badge("Genesis", "accent"), neighbours),
    el("section", "card", details),
    card(["Transactions ", muted(number(transactions.length))], transactionList(height, transactions, Number(page))),
  ];
  return { title, content };
}

function receiptButton(hash) {
  const problem = el("span", { class: "note", role: "alert" });
  const button = el("button", { type: "button", id: "receipt" }, "Download receipt");
  button.onclick = async () => {
    try {
      const { receipt } = await call("get_receipt", { hash }, keepDigits);
      const href = URL.createObjectURL(
        new Blob([JSON.stringify(receipt, null, 2), "\n"], { type: "application/json" }),
      );
      el("a", { href, download: `receipt-${hash.slice(0, 16)}.json` }).click();
      setTimeout(() => URL.revokeObjectURL(href), 60_000);
      problem.textContent = "";
    } catch (error) {
      problem.textContent = `No receipt: ${error.message}`;
    }
  };
  return el("div", "pager", problem, button);
}

function story(entry) {
  const { operations } = entry.transaction;
  const line = (_, index) => el("li", index === entry.operation ? "culprit" : "", sentence(entry, index));
  if (operations.length > 1) return el("ol", "story", operations.map(line));
  return el("p", "story", sentence(entry, 0));
}

export async function transactionPage(hash) {
  const entry = await call("get_transaction", { hash });
  if (entry.status === "unknown") {
    const explanation = `${live.status.name} knows no transaction with this hash. If one arrives, it will appear here.`;
    return {
      ...notice("No such transaction", explanation, " To find an old block, search by its height."),
      changes: true,
    };
  }
  const { transaction, height, outcome } = entry;
  const block = height !== undefined && (await call("get_block", { height, transactions: false }));
  const sender = ({ address, nonce }) => el("p", "", accountLink(address), muted(` nonce ${nonce}`));
  const details = facts({
    Memo: Boolean(transaction?.memo) && quoted(transaction.memo),
    Hash: code(entry.hash),
    Block: block && [blockLink(height), muted(" at "), time(block.header.time_ms)],
    Senders: transaction?.senders.map(sender),
    "Signed by": entry.signatures?.map(({ key }) => el("p", "", code(key))),
    Expires: !block && transaction && time(transaction.expires_at_ms),
  });
  const where = transaction?.operations.length > 1 && `in step ${entry.operation + 1}, `;
  const row = (moved) => [accountLink(moved.account), change(moved), amount(moved.balance_after, moved.asset)];
  const content = [
    heading("Transaction", standing(entry), block && receiptButton(entry.hash)),
    el(
      "section",
      "card",
      entry.message &&
        el("p", "problem", el("strong", "", "Nothing was applied: "), where, entry.message, ". ", code(entry.reason)),
      transaction && story(entry),
      details,
    ),
    transactionExtras(entry),
    outcome?.movements.length > 0 &&
      card("Movements", table(["Account", ">Change", ">?Balance after"], outcome.movements.map(row))),
  ];
  const isWaiting = entry.queued?.some(({ status }) => status === "waiting");
  return { title: `Transaction ${hash.slice(0, 8)}`, content, changes: !entry.final || isWaiting };
}

/** The movements after `after` up to `last`, newest first. A reply may hold fewer than were asked for. */
async function fetchMovements(address, after, last) {
  const found = [];
  while (after + found.length < last) {
    const after_seq = after + found.length;
    const { movements } = await call("get_movements", { address, after_seq, limit: last - after_seq });
    if (movements.length === 0) break;
    found.push(...movements);
  }
  return found.reverse();
}

async function movementList(address, total, upTo) {
  const last = Math.min(upTo, total);
  const after = Math.max(0, last - MOVEMENTS_A_PAGE);
  if (last === 0) return empty("None yet.");
  const row = (moved) => [
    el("a", { href: `#/tx/${moved.hash}`, "aria-label": `Transaction of movement ${moved.seq}` }, number(moved.seq)),
    time(moved.time_ms),
    moved.reference && quoted(moved.reference),
    change(moved),
    amount(moved.balance_after, moved.asset),
  ];
  const rows = (await fetchMovements(address, after, last)).map(row);
  const newer = last + MOVEMENTS_A_PAGE < total ? `/${last + MOVEMENTS_A_PAGE}` : "";
  return [
    el("div", "stacked", table(["No.", "Time", "Reference", ">Change", ">Balance after"], rows)),
    pager(
      muted(`${number(after + 1)} to ${number(last)} of ${number(total)}`),
      step("Newer", last < total && `#/account/${address}${newer}`),
      step("Older", after > 0 && `#/account/${address}/${after}`),
    ),
  ];
}

export async function accountPage(text, upTo = Infinity) {
  const { address, account } = await call("get_account", { address: text });
  if (!account) {
    return { ...notice("No such account", code(address), " is not open. A registrar can open it."), changes: true };
  }
  const { keys, threshold, balances, holds } = account;
  const member = live.governance.members.find(({ admin }) => admin === address);
  const issued = live.assets.filter(({ issuer }) => issuer === address).map((asset) => asset.code);
  const extras = await accountExtras(address);
  const roles = [
    extras.badges,
    account.frozen && badge("Frozen", "bad"),
    member && badge(`Admin of ${member.name}`, "accent"),
    issued.length > 0 && badge(["Issuer of ", commas(issued)], "accent"),
    account.registrar && badge("Registrar"),
  ];
  const signers =
    keys.length === 1 && keys[0] === address
      ? "its own key"
      : [`any ${threshold} of`, keys.map((key) => el("p", "", code(key)))];
  const balance = ({ asset, units }) => {
    const held = holds.filter((hold) => hold.asset === asset).reduce((sum, hold) => sum + BigInt(hold.units), 0n);
    return el(
      "li",
      "",
      amount(units, asset),
      held > 0n && el("p", "note", "and ", amount(String(held), asset), " on hold"),
    );
  };
  const hold = (h) => [number(h.id), accountLink(h.payee), time(h.deadline_ms), amount(h.units, h.asset)];
  const content = [
    heading("Account", roles),
    el("section", "card", facts({ Address: code(address), "Signs with": signers, ...extras.facts })),
    card("Balances", balances.length > 0 ? el("ul", "balances", balances.map(balance)) : empty("None.")),
    holds.length > 0 &&
      card("Holds", el("div", "stacked", table(["Id", "Payee", "Deadline", ">Amount"], holds.map(hold)))),
    extras.cards,
    card("Movements", await movementList(address, account.movements, Number(upTo))),
  ];
  return { title: `Account ${address.slice(0, 9)}`, content, changes: true };
}
