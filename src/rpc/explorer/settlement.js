// The cards of protocol version 2: what waits, what has settled, and who may stop an account.

import { badge, card, el, muted, stacked } from "./dom.js";
import { live } from "./live.js";
import { call } from "./rpc.js";
import { accountLink, amount, count, duration, number, paymentLink, quoted, time, transactionLink } from "./words.js";

const SHOWN = 25;

const atLeastZero = (units) => String(units > 0n ? units : 0n);

/** What keeps a queue from moving. `first` is the payment at its front. */
export function obstacle({ stopped, balance, first }, asset) {
  if (stopped) return `Nothing can settle while the account is ${stopped}.`;
  const short = BigInt(first) - BigInt(balance);
  if (short <= 0n) return "The first is covered, and is about to settle.";
  return [amount(String(short), asset), " more would release the first."];
}

function queueCard(asset, queue, outlook) {
  let owed = 0n;
  const row = (payment) => {
    owed += BigInt(payment.units);
    return [
      [paymentLink(payment.id), payment.urgent && [" ", badge("Urgent", "accent")]],
      accountLink(payment.to),
      payment.reference && quoted(payment.reference),
      time(payment.deadline_ms),
      amount(payment.units, asset),
      amount(atLeastZero(owed - BigInt(queue.balance)), asset),
    ];
  };
  const incoming = outlook.incoming[asset];
  const gridlock = outlook.too_large.find((one) => one.asset === asset);
  return card(
    [`Queue in ${asset} `, muted(number(queue.length))],
    el(
      "p",
      "story obstacle",
      obstacle({ ...queue, first: queue.payments[0].units }, asset),
      incoming && [" ", amount(incoming, asset), " waits in its favour, and counts towards that if it can settle too."],
      gridlock &&
        ` ${count(gridlock.payments, "payment")} could settle together, which is more than one settlement holds.`,
    ),
    stacked(["Payment", "Payee", "Reference", "Until", ">Amount", ">Short by"], queue.payments.map(row)),
    queue.length > SHOWN && el("p", "note", `These are the first ${SHOWN}.`),
  );
}

function holdsCard({ length, holds }) {
  const row = (hold) => [
    number(hold.id),
    accountLink(hold.payer),
    time(hold.deadline_ms),
    amount(hold.units, hold.asset),
  ];
  return (
    length > 0 &&
    card(
      ["Holds in its favour ", muted(number(length))],
      stacked(["Id", "Payer", "Deadline", ">Amount"], holds.map(row)),
    )
  );
}

/** What an account's page gains: badges, facts and cards. */
export async function accountExtras(address) {
  if (live.governance.protocol_version < 2) return { badges: [], facts: {}, cards: [] };
  const read = async (method, params) => (await call(method, { address, ...params })).value;
  const [{ profile, top, line, stopped }, holds, outlook] = await Promise.all([
    read("get_customer"),
    read("get_holds", { limit: SHOWN }),
    call("get_settlement", { address }),
  ]);
  const cards = [];
  for (const { code: asset } of live.assets) {
    const queue = await read("get_queue", { asset, limit: SHOWN });
    if (queue.length > 0) cards.push(queueCard(asset, queue, outlook));
  }
  const { servicer, blocked, recovery } = profile;
  return {
    badges: [
      line.frozen && stopped === "frozen" && badge("Line frozen", "bad"),
      blocked && badge("Blocked", "bad"),
      recovery && badge("Being recovered", "warn"),
    ],
    facts: {
      "In the line of": top !== address && accountLink(top),
      Servicer: servicer && [
        accountLink(servicer.address),
        muted(` may replace its keys after ${duration(servicer.recovery_delay_ms)}`),
      ],
    },
    cards: [cards, holdsCard(holds)],
  };
}

const FATES = {
  waiting: () => "is queued, and has not been paid.",
  settled: (by) => ["has settled, in ", transactionLink(by), ". That transaction's receipt proves it."],
  cancelled: (by) => ["was cancelled by ", transactionLink(by), ", and is never paid."],
  lapsed: () => "has lapsed, and is never paid.",
};

/** What a transaction's page gains: the fate of what it queued, and the payments that it settled. */
export function transactionExtras({ transaction, queued = [], status }) {
  const fate = (payment) =>
    el("li", "", el("p", "", "Payment ", paymentLink(payment.id), " ", FATES[payment.status](payment.ended_by)));
  const settled = transaction?.operations.flatMap((operation) => operation.payments ?? []) ?? [];
  const row = (payment) => [
    paymentLink(payment.id),
    accountLink(payment.from),
    accountLink(payment.to),
    payment.reference && quoted(payment.reference),
    amount(payment.units, payment.asset),
  ];
  return [
    queued.length > 0 && card("Queued payments", el("ul", "list fates", queued.map(fate))),
    status === "committed" &&
      settled.length > 0 &&
      card("Payments settled", stacked(["Payment", "Payer", "Payee", "Reference", ">Amount"], settled.map(row))),
  ];
}
