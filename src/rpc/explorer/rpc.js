// Calls the node that served this page, with the token if it wants one.

const ENDPOINT = new URL(".", location.href);
const TIMEOUT_MS = 10_000;
export const NOT_FOUND = -32001;
export const INVALID_PARAMS = -32602;
export const UNAUTHORIZED = 401;

export const token = {
  get: () => sessionStorage.getItem("token"),
  set: (value) => sessionStorage.setItem("token", value),
};

let clockOffsetMs = 0;

/** The node's time, since the reader's clock may be wrong. */
export const now = () => Date.now() + clockOffsetMs;

/** The Date header gives whole seconds, of some moment between `sentMs` and now. Moves the clock just enough to agree. */
function setClock(response, sentMs) {
  const second = Date.parse(response.headers.get("Date"));
  if (second > now()) clockOffsetMs += second - now();
  else if (second + 2_000 < sentMs + clockOffsetMs) clockOffsetMs = second + 1_000 - sentMs;
}

const failure = (code, message) => Object.assign(new Error(message), { code });

/** A time may pass 2^53, and a receipt that rounded it would no longer verify. */
export function keepDigits(_key, value, context) {
  if (typeof value !== "number" || Number.isSafeInteger(value)) return value;
  if (!JSON.rawJSON) throw new Error("this browser would round one of its numbers; use 'quorate receipt'");
  return JSON.rawJSON(context.source);
}

export async function call(method, params = {}, reviver = undefined) {
  const headers = { "Content-Type": "application/json" };
  if (token.get()) headers.Authorization = `Bearer ${token.get()}`;
  const body = JSON.stringify({ jsonrpc: "2.0", id: 1, method, params });
  const sentMs = Date.now();
  const response = await fetch(ENDPOINT, { method: "POST", headers, body, signal: AbortSignal.timeout(TIMEOUT_MS) });
  setClock(response, sentMs);
  if (!response.ok) {
    // A proxy's refusal is not JSON, as the node's is.
    const refusal = await response.json().catch(() => null);
    throw failure(response.status, refusal?.error?.message ?? `HTTP status ${response.status}`);
  }
  const { result, error } = JSON.parse(await response.text(), reviver);
  if (error) throw failure(error.code, error.message);
  return result;
}

/** Passes each block from a height on to `onBlock`, without its transactions, until the socket closes. */
export function subscribe(height, onBlock) {
  const url = new URL(ENDPOINT);
  url.protocol = url.protocol.replace("http", "ws");
  // Subprotocols are the only header that a page may set on a socket.
  const hex = (text) => Array.from(text, (letter) => letter.charCodeAt(0).toString(16)).join("");
  const socket = new WebSocket(url, token.get() ? ["quorate", `token.${hex(token.get())}`] : []);
  const params = { from_height: height, transactions: false };
  socket.onopen = () => socket.send(JSON.stringify({ jsonrpc: "2.0", id: 1, method: "subscribe_blocks", params }));
  socket.onmessage = ({ data }) => {
    const message = JSON.parse(data);
    if (message.error || message.params?.error) socket.close();
    else if (message.method === "block") onBlock(message.params.result);
  };
  return socket;
}
