// What the page knows of the network now. It polls the status, follows the blocks, and reconnects by itself.

import { call, subscribe, UNAUTHORIZED } from "./rpc.js";

const POLL_MS = 1_000;
const KEPT_BLOCKS = 256;
export const CHART_SECONDS = 60;

export const live = {
  /** "connecting", "live", "lost" or "locked". */
  connection: "connecting",
  /** Why the last poll failed. */
  problem: "",
  status: null,
  assets: [],
  governance: null,
  /** The directory, as `{ name, account }`, and the first name of each account in it. */
  directory: [],
  names: new Map(),
  evidence: [],
  /** The latest blocks, oldest first. */
  blocks: [],
  /** Transactions by second of block time, complete from `countedFrom` on. */
  counts: new Map(),
  countedFrom: 0,
};

let socket = null;
let stateHeight = -1;

function receive(block) {
  const { height, time_ms, transaction_count } = block.header;
  const second = Math.floor(time_ms / 1_000);
  if (live.blocks.length === 0) live.countedFrom = height <= 1 ? 0 : second + 1;
  live.blocks.push(block);
  if (live.blocks.length > KEPT_BLOCKS) live.blocks.shift();
  live.counts.set(second, (live.counts.get(second) ?? 0) + transaction_count);
  if (live.counts.size > 2 * CHART_SECONDS) live.counts.delete(live.counts.keys().next().value);
}

function hangUp() {
  socket?.close();
  socket = null;
}

/** Keeps a subscription open. One that has fallen behind the last poll's `height` skips ahead. */
function follow(height) {
  const next = (live.blocks.at(-1)?.header.height ?? 0) + 1;
  const oldest = Math.max(1, live.status.height - KEPT_BLOCKS + 1);
  if (socket?.readyState <= WebSocket.OPEN && next > height - KEPT_BLOCKS) return;
  hangUp();
  if (next < oldest) {
    live.blocks = [];
    live.counts.clear();
  }
  socket = subscribe(Math.max(next, oldest), receive);
}

async function poll() {
  const before = live.status;
  const status = await call("status");
  if (before && before.chain_id !== status.chain_id) location.reload();
  if (status.height !== stateHeight) {
    const [{ assets }, { governance }] = await Promise.all([call("get_assets"), call("get_governance")]);
    const directory = governance.protocol_version < 2 ? [] : (await call("get_directory")).value.names;
    const names = new Map(directory.toReversed().map(({ name, account }) => [account, name]));
    Object.assign(live, { assets, governance, directory, names });
    stateHeight = status.height;
  }
  if (String(status.evidence) !== String(before?.evidence ?? [])) {
    live.evidence = (await call("get_evidence")).evidence;
  }
  live.status = status;
  follow(before?.height ?? 0);
}

/** Polls for as long as the page is open, and calls `onPoll` after each attempt. A hidden tab costs the node nothing. */
export async function watch(onPoll) {
  if (document.hidden && live.status) {
    hangUp();
  } else {
    try {
      await poll();
      live.connection = "live";
    } catch (error) {
      live.connection = error.code === UNAUTHORIZED ? "locked" : "lost";
      live.problem = error.message;
      hangUp();
    }
  }
  setTimeout(() => watch(onPoll), POLL_MS);
  onPoll();
}
