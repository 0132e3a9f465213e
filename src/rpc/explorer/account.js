// The page of one account.

import { badge, card, el, empty, facts, heading, notice, stacked } from "./dom.js";
import { live } from "./live.js";
import { filterOf, isFiltered, movementsCard } from "./movements.js";
import { call } from "./rpc.js";
import { accountExtras } from "./settlement.js";
import { accountLink, amount, code, commas, number, time } from "./words.js";

export async function accountPage(text, upTo = Infinity, query = "") {
  const { address, account } = await call("get_account", { address: text });
  if (!account) {
    return { ...notice("No such account", code(address), " is not open. A registrar can open it."), changes: true };
  }
  const { keys, threshold, balances, holds } = account;
  const member = live.governance.members.find(({ admin }) => admin === address);
  const issued = live.assets.filter(({ issuer }) => issuer === address).map((asset) => asset.code);
  const names = live.directory.filter((listed) => listed.account === address).map(({ name }) => name);
  const filter = filterOf(query);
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
    heading(live.names.get(address) ?? "Account", roles),
    el(
      "section",
      "card",
      facts({
        Address: code(address),
        "Also called": names.length > 1 && names.slice(1).join(", "),
        "Signs with": signers,
        ...extras.facts,
      }),
    ),
    card("Balances", balances.length > 0 ? el("ul", "balances", balances.map(balance)) : empty("None.")),
    holds.length > 0 && card("Holds", stacked(["Id", "Payee", "Deadline", ">Amount"], holds.map(hold))),
    extras.cards,
    await movementsCard(address, account.movements, Number(upTo), filter),
  ];
  // A search may read many pages, so it is not made again each second.
  return { title: names[0] ?? `Account ${address.slice(0, 9)}`, content, changes: !isFiltered(filter) };
}
