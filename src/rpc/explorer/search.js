// Turns what was typed into a URL, and lists the directory's names.

import { card, el, empty, heading, notice, table } from "./dom.js";
import { live } from "./live.js";
import { accountUrl } from "./movements.js";
import { code, quoted } from "./words.js";

const HELP =
  "Search for a name in the directory, an address that starts with qr1, a transaction's hash or a block's height. On an account's page, search for a reference.";

export const nothingFound = () => notice("Nothing found", HELP);

function namesLike(text) {
  // A BIC that ends in XXX is the same as its first 8 characters.
  const wanted = text.toUpperCase().replace(/^(\w{8})XXX$/, "$1");
  const exact = live.directory.filter(({ name }) => name === wanted);
  return exact.length > 0 ? exact : live.directory.filter(({ name }) => name.includes(wanted));
}

export function destination(query) {
  if (/^(0x)?[0-9a-f]{64}(:\d+)?$/i.test(query)) {
    const hash = query.split(":")[0].slice(-64).toLowerCase();
    const block = live.blocks.find((recent) => recent.hash === hash);
    return block ? `#/block/${block.header.height}` : `#/tx/${hash}`;
  }
  if (/^qr1\w+$/i.test(query)) return `#/account/${query.toLowerCase()}`;
  if (/^#?\d[\d,]*$/.test(query)) return `#/block/${query.replace(/\D/g, "")}`;
  const names = namesLike(query);
  const account = /^#\/account\/(\w+)/.exec(location.hash)?.[1];
  if (account && !query.toUpperCase().startsWith(names[0]?.name)) return accountUrl(account, { reference: query });
  return names.length === 1 ? `#/account/${names[0].account}` : `#/names?${new URLSearchParams({ like: query })}`;
}

export function namesPage(query = "") {
  const like = new URLSearchParams(query).get("like") ?? "";
  const names = namesLike(like);
  if (like && names.length === 0) return nothingFound();
  const row = ({ name, account }) => [el("a", { href: `#/account/${account}`, class: "named" }, name), code(account)];
  const list =
    names.length > 0 ? table(["Name", "Address"], names.map(row)) : empty("The members have named no account yet.");
  return {
    title: "Names",
    content: [heading("Names"), card(like ? ["Like ", quoted(like)] : "The directory", list)],
    changes: true,
  };
}
