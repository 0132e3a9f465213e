// Makes an account's statement: as a proof that 'quorate verify' checks, or as CSV.

import { proofFile } from "./download.js";
import { fetchMovements, PAGE, rangeOf } from "./history.js";
import { live } from "./live.js";
import { call, keepDigits } from "./rpc.js";
import { count, decimal } from "./words.js";

/** What a page holds in memory. The command line has no such limit. */
const MOST_PROVED = 10_000;
const MOST_LISTED = 100_000;
const MOST_PROOF_CHARACTERS = 100_000_000;
const PROOFS_A_CALL = 256;

const tooLarge = (what) => new Error(`the period has ${what}; choose fewer days, or use 'quorate statement'`);
const nameOf = (address, { from, to }) => ["statement", address.slice(0, 12), from, to].filter(Boolean).join("-");

async function periodOf(address, days, most) {
  const reply = await call("get_account", { address, proof: true }, keepDigits);
  const range = await rangeOf(address, reply.account.movements, days);
  if (range[1] - range[0] > most) throw tooLarge(count(range[1] - range[0], "movement"));
  return { ...reply, range, movements: await fetchMovements(address, range) };
}

/** Of the transactions that made these movements. */
async function inclusionsOf(movements, anchor_height) {
  const hashes = [...new Set(movements.map(({ hash }) => hash))];
  const found = [];
  let size = 0;
  while (found.length < hashes.length) {
    const some = hashes.slice(found.length, found.length + PROOFS_A_CALL);
    const { inclusions } = await call("get_inclusions", { hashes: some, anchor_height }, keepDigits);
    found.push(...inclusions);
    size += JSON.stringify(inclusions).length;
    if (size > MOST_PROOF_CHARACTERS) throw tooLarge("over 100 MB of proofs");
  }
  return found;
}

/** An asset that rested in the period and has moved since shows its balance then by its next movement. */
async function witnessesOf({ address, account, range: [, last], movements }) {
  const moved = new Set(movements.map(({ asset }) => asset));
  const wanted = new Set(
    account.balances.filter((now) => now.last_seq > last && !moved.has(now.asset)).map(({ asset }) => asset),
  );
  const found = [];
  for (let after = last; wanted.size > 0 && after < account.movements; after += PAGE) {
    const page = await fetchMovements(address, [after, Math.min(after + PAGE, account.movements)]);
    found.push(...page.filter(({ asset }) => wanted.delete(asset)));
  }
  return found;
}

export async function statementProof(address, days) {
  const period = await periodOf(address, days, MOST_PROVED);
  const {
    account,
    height,
    proof,
    range: [after, last],
  } = period;
  const neighbour = async (seq) => {
    if (seq < 1 || seq > account.movements) return null;
    return (await inclusionsOf(await fetchMovements(address, [seq - 1, seq]), height))[0];
  };
  const next = await neighbour(last + 1);
  const witnesses = (await witnessesOf(period)).filter(({ hash }) => hash !== next.hash);
  return proofFile(nameOf(address, days), {
    kind: "statement",
    format: 1,
    chain_id: live.status.chain_id,
    address,
    account,
    state: proof.state,
    before: await neighbour(after),
    movements: await inclusionsOf(period.movements, height),
    after: next,
    witnesses: await inclusionsOf(witnesses, height),
    anchor: (await call("get_anchor", { height }, keepDigits)).anchor,
  });
}

/** Somebody's text, which a spreadsheet must not take for a formula. */
const textCell = (text) => `"${text.replace(/^(?=\s*[=+\-@]|[\t\r\n])/, "'").replaceAll('"', '""')}"`;

export async function statementCsv(address, days) {
  const row = (moved) => [
    moved.seq,
    new Date(moved.time_ms).toISOString(),
    moved.kind,
    moved.counterparty ?? "",
    textCell(live.names.get(moved.counterparty) ?? ""),
    textCell(moved.reference),
    moved.asset,
    decimal(moved.delta, moved.asset),
    decimal(moved.balance_after, moved.asset),
    moved.hash,
  ];
  const { movements } = await periodOf(address, days, MOST_LISTED);
  const lines = ["seq,time,kind,counterparty,name,reference,asset,amount,balance,hash", ...movements.map(row)];
  // Without the byte order mark, Excel does not read it as UTF-8.
  return new File(["\ufeff", ...lines.map((line) => `${line}\r\n`)], `${nameOf(address, days)}.csv`, {
    type: "text/csv",
  });
}
