// Reads an account's movements. A range `[after, last]` holds those whose number is above the one and up to the other.

import { call } from "./rpc.js";

export const PAGE = 1_000;

/** Oldest first. A reply may hold fewer than were asked for. */
export async function fetchMovements(address, [after, last]) {
  const found = [];
  while (after + found.length < last) {
    const after_seq = after + found.length;
    const limit = Math.min(PAGE, last - after_seq);
    const { movements } = await call("get_movements", { address, after_seq, limit });
    if (movements.length === 0) throw new Error(`the node lacks movement ${after_seq + 1}`);
    found.push(...movements);
  }
  return found;
}

/** How many of the first `total` are earlier than a time. */
async function countBefore(address, total, timeMs) {
  let [low, high] = [0, total];
  while (low < high) {
    const middle = Math.floor((low + high) / 2);
    const [movement] = await fetchMovements(address, [middle, middle + 1]);
    [low, high] = movement.time_ms < timeMs ? [middle + 1, high] : [low, middle];
  }
  return low;
}

/** The range of the movements from the start of the day `from` to the end of the day `to`, in UTC. Either may be empty. */
export async function rangeOf(address, total, { from, to }) {
  const after = from ? await countBefore(address, total, Date.parse(from)) : 0;
  const last = to ? await countBefore(address, total, Date.parse(to) + 86_400_000) : total;
  return [after, Math.max(after, last)];
}
