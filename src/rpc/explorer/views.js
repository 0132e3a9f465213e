// The pages for one block or transaction. Each gives its title and content, and says whether they can change.

import { badge, card, el, empty, facts, heading, muted, notice, pager, step, table } from "./dom.js";
import { downloadButton, proofFile } from "./download.js";
import { live } from "./live.js";
import { call, keepDigits } from "./rpc.js";
import { transactionExtras } from "./settlement.js";
import {
  accountLink,
  amount,
  blockLink,
  code,
  count,
  delta,
  number,
  protocol,
  quoted,
  sentence,
  standing,
  time,
  transactionLink,
} from "./words.js";

const TRANSACTIONS_A_PAGE = 50;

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
    "Certified by": height > 0 && [
      certificate.signers.toSorted().join(", "),
      muted(` in ${protocol().view} ${certificate.view}, assuming that ${protocol().assumption}`),
    ],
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
  const make = async () =>
    proofFile(`receipt-${hash.slice(0, 16)}`, (await call("get_receipt", { hash }, keepDigits)).receipt);
  return el("div", "pager", downloadButton("receipt", "Download receipt", make));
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
  const row = (moved) => [accountLink(moved.account), delta(moved), amount(moved.balance_after, moved.asset)];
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
