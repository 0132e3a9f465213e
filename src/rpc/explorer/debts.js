// The settlement page: who owes whom in each asset, and what blocks each queue.

import { badge, card, el, heading, muted, notice, table } from "./dom.js";
import { graph, MOST_PARTIES } from "./graph.js";
import { live } from "./live.js";
import { call } from "./rpc.js";
import { obstacle } from "./settlement.js";
import { accountLink, accountName, amount, amountText, count, number } from "./words.js";

const sum = (debts) => debts.reduce((total, { units }) => total + units, 0n);
const largestFirst = (a, b) => Number(b.units - a.units);

function drawing(asset, queues, debts) {
  const largest = debts.toSorted(largestFirst);
  const involved = [...new Set(largest.flatMap(({ from, to }) => [from, to]))];
  const party = (id) => {
    const queue = queues.find(({ payer }) => payer === id);
    const note = queue ? (queue.stopped ?? `has ${amountText(queue.balance, asset)}`) : "owes nothing";
    return {
      id,
      name: accountName(id),
      note,
      tone: queue && (queue.stopped ? "bad" : "warn"),
      href: `#/account/${id}`,
    };
  };
  const arrow = ({ from, to, units }) => {
    const label = amountText(String(units), asset);
    const weight = Number((100n * units) / largest[0].units) / 100;
    return {
      from,
      to,
      label,
      weight,
      isArrow: true,
      tone: "accent",
      title: `${accountName(from)} owes ${accountName(to)} ${label}`,
    };
  };
  // By address, so that a party keeps its place while the sums change.
  const parties = involved.slice(0, MOST_PARTIES).sort().map(party);
  return [
    graph(`Who owes whom in ${asset}`, parties, debts.map(arrow)),
    involved.length > MOST_PARTIES &&
      el("p", "note", `The drawing has the ${MOST_PARTIES} parties to the largest debts.`),
  ];
}

function assetCard(asset, queues, { too_large, debts: listed, queues: queueCount }) {
  const debts = queues.flatMap(({ payer, owed }) =>
    Object.entries(owed).map(([to, units]) => ({ from: payer, to, units: BigInt(units) })),
  );
  const isComplete =
    listed.length === queueCount && queues.every(({ owed, payees }) => Object.keys(owed).length === payees);
  const row = (queue) => {
    const owes = sum(debts.filter(({ from }) => from === queue.payer));
    const due = sum(debts.filter(({ to }) => to === queue.payer));
    const short = owes - due - BigInt(queue.balance);
    const net = short > 0n ? badge(`${amountText(String(short), asset)} short`, "bad") : badge("Covered", "good");
    return [
      [
        accountLink(queue.payer),
        muted(` · ${count(queue.length, "payment")}`),
        el("p", "note", obstacle(queue, asset)),
      ],
      amount(String(owes), asset),
      amount(String(due), asset),
      amount(queue.balance, asset),
      isComplete ? net : muted("unknown"),
    ];
  };
  const knot = too_large.find((one) => one.asset === asset);
  return card(
    [`${asset} `, muted(amountText(String(sum(debts)), asset), isComplete ? " waits" : " or more waits")],
    knot &&
      el(
        "p",
        "problem",
        `${count(knot.payments, "payment")} could settle together, which is more than one settlement holds.`,
      ),
    drawing(asset, queues, debts),
    el("div", "debts", table(["Payer", ">?Owes", ">?Is owed", ">?Balance", ">If all settled"], queues.map(row))),
  );
}

export async function settlementPage() {
  if (live.governance.protocol_version < 2) {
    return {
      ...notice("This network has no queues", "They come with protocol version 2, which the members vote in."),
      changes: true,
    };
  }
  const outlook = await call("get_settlement");
  if (outlook.waiting === 0)
    return { ...notice("Nothing waits", "No queue holds a payment."), title: "Settlement", changes: true };
  const byAsset = Map.groupBy(outlook.debts, ({ asset }) => asset);
  const content = [
    heading("Settlement", badge(`${count(outlook.waiting, "payment")} in ${count(outlook.queues, "queue")}`, "warn")),
    el(
      "p",
      "muted",
      "Payments settle by themselves, together, as soon as each payer's balance and receipts cover them.",
    ),
    [...byAsset].map(([asset, queues]) => assetCard(asset, queues, outlook)),
    outlook.queues > outlook.debts.length &&
      el("p", "note", `These are the first ${number(outlook.debts.length)} queues.`),
  ];
  return { title: "Settlement", content, changes: true };
}
