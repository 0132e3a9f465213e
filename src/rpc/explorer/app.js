// Starts the explorer: shows the view that the URL names, and runs the search box and the token form.

import { accountPage } from "./account.js";
import { settlementPage } from "./debts.js";
import { fill, notice } from "./dom.js";
import { live, watch } from "./live.js";
import { overview } from "./overview.js";
import { INVALID_PARAMS, NOT_FOUND, token } from "./rpc.js";
import { destination, namesPage, nothingFound } from "./search.js";
import { blockPage, transactionPage } from "./views.js";
import { shortCode } from "./words.js";

/** Blocks may come hundreds of times a second, so drawing follows a clock and not them. */
const DRAW_MS = 250;

const byId = (id) => document.getElementById(id);

const ROUTES = [
  [/^(?:#\/?)?$/, overview],
  [/^#\/block\/(\d{1,15})(?:\/([1-9]\d{0,3}))?$/, blockPage],
  [/^#\/tx\/([0-9a-f]{64})$/i, transactionPage],
  [/^#\/account\/(\w+)(?:\/(\d{1,15}))?(?:\?(.*))?$/, accountPage],
  [/^#\/settlement$/, settlementPage],
  [/^#\/names(?:\?(.*))?$/, namesPage],
  [/^/, nothingFound],
];

/** The view on screen, and the URL of the one being fetched. */
let shown = null;
let loading = null;

function explain(error) {
  if (error.code === INVALID_PARAMS) return notice("Nothing found", error.message);
  const title = error.code === NOT_FOUND ? "Not on the chain yet" : "The node did not answer";
  return { ...notice(title, error.message), changes: true };
}

/** Whether drawing the view again would lose what the reader has typed, or hide what a download says. */
function isInUse() {
  const fields = [...byId("view").querySelectorAll("input")];
  const isEdited = (field) => field === document.activeElement || field.value !== field.defaultValue;
  return fields.some(isEdited) || byId("view").querySelector("[aria-busy], button:focus") !== null;
}

async function show() {
  const url = location.hash;
  if (!live.status || loading === url) return;
  loading = url;
  const [pattern, page] = ROUTES.find(([pattern]) => pattern.test(url));
  let view;
  try {
    view = await page(...pattern.exec(url).slice(1));
  } catch (error) {
    // A refresh that fails leaves what the reader was looking at.
    view = shown?.url === url ? null : explain(error);
  }
  if (loading === url) loading = null;
  if (!view || location.hash !== url) return;
  if (shown?.url === url && isInUse()) return;
  const moved = shown !== null && shown.url !== url;
  shown = { ...view, url };
  document.title = `${view.title} · ${live.status.network} · Quorate`;
  for (const tab of document.querySelectorAll(".tabs a")) {
    tab.ariaCurrent = tab.hash === (url.split("?")[0] || "#/") ? "page" : null;
  }
  if (moved) byId("view").replaceChildren();
  fill(byId("view"), view.content);
  if (moved) {
    byId("view").focus({ preventScroll: true });
    scrollTo(0, 0);
  }
}

function onPoll() {
  const { connection, status } = live;
  const states = { live: ["Live", "good"], lost: ["Reconnecting", "bad"], locked: ["Locked", "warn"] };
  const [label, tone] = states[connection];
  byId("connection").className = `badge dot ${tone}`;
  fill(byId("connection"), label);
  document.body.dataset.connection = connection;
  const locked = connection === "locked";
  if (locked && byId("unlock").hidden) {
    if (token.get()) fill(byId("unlock-hint"), "The node refused that token. Check it and try again.");
    byId("unlock").hidden = false;
    byId("token").focus();
  }
  byId("unlock").hidden = !locked;
  byId("view").hidden = locked;
  if (connection === "lost" && !status) fill(byId("view"), notice("The node did not answer", live.problem).content);
  if (connection !== "live" || document.hidden) return;
  fill(byId("network"), status.network);
  fill(
    byId("source"),
    `Served by ${status.name} (${status.role}, v${status.version}) on chain `,
    shortCode(status.chain_id),
    ".",
  );
  if (shown?.url !== location.hash || shown.changes) show();
}

byId("search").addEventListener("submit", (event) => {
  event.preventDefault();
  location.hash = destination(byId("query").value.trim());
  byId("query").value = "";
});

byId("unlock").addEventListener("submit", (event) => {
  event.preventDefault();
  // A header holds only ASCII, and fetch would throw on anything else at every later call.
  token.set(
    byId("token")
      .value.trim()
      .replace(/[^ -~]/g, "?"),
  );
  location.reload();
});

addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target instanceof HTMLInputElement) return;
  event.preventDefault();
  byId("query").focus();
});

addEventListener("hashchange", show);
setInterval(() => document.hidden || shown?.draw?.(), DRAW_MS);
watch(onPoll);
