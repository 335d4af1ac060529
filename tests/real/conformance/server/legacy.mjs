// Revision 2025-11-25: one session per process, and input comes by server requests.
import { capabilities, findMethod, reporters, serverInfo, severity } from "./features.mjs";
import { notify, request, RpcError } from "./rpc.mjs";

const subscribed = new Set();
let initialized = false;
// Logging before any setLevel shows whether the proxy holds logs back from clients that asked for none.
let minSeverity = severity("debug");

const methods = {
  initialize() {
    initialized = true;
    return { protocolVersion: "2025-11-25", capabilities, serverInfo };
  },
  ping() {},
  "logging/setLevel"({ level }) {
    minSeverity = severity(level);
  },
  "resources/subscribe": ({ uri }) => void subscribed.add(uri),
  "resources/unsubscribe": ({ uri }) => void subscribed.delete(uri),
};

function changed(method, uri) {
  if (uri === undefined) notify(method);
  else if (subscribed.has(uri)) notify(method, { uri });
}

// Declared capabilities are ignored on purpose: refusing for a client that lacks one is left to the proxy.
async function ask(requests, signal) {
  const answers = Object.entries(requests).map(async ([key, wanted]) => [key, await request(wanted, signal)]);
  return Object.fromEntries(await Promise.all(answers));
}

export async function legacy(method, params, { signal }) {
  const run = findMethod(method, methods);
  if (!initialized && method !== "initialize" && method !== "ping") throw new RpcError(-32600, "Initialize first");
  const call = { ...reporters(params, minSeverity), signal, changed, ask: (requests) => ask(requests, signal) };
  return (await run(params, call)) ?? {};
}
