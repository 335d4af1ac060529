// A host on the TypeScript SDK v2. Usage: host.mjs legacy|modern TARGET STEPS
// TARGET is a URL or a JSON command line; STEPS is a JSON array of {method, params}.
import { Client, ProtocolError, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const [era, target, steps] = process.argv.slice(2);
const mode = { legacy: "legacy", modern: { pin: "2026-07-28" } }[era];
if (!mode || !steps) throw new Error("usage: host.mjs legacy|modern TARGET STEPS");

function openTransport() {
  if (!target.startsWith("[")) return new StreamableHTTPClientTransport(new URL(target));
  const [command, ...args] = JSON.parse(target);
  return new StdioClientTransport({ command, args, env: process.env });
}

const report = { protocolVersion: null, results: [], progress: 0, questions: [] };
const client = new Client(
  { name: "typescript-host", version: "1.0.0" },
  { capabilities: { elicitation: { form: {} } }, versionNegotiation: { mode } },
);
client.setRequestHandler("elicitation/create", ({ params }) => {
  report.questions.push(params.message);
  return { action: "accept", content: { name: "World" } };
});

function onprogress({ message }) {
  // The SDK makes up a progress event of its own for each `input_required` round.
  if (!message?.startsWith("Fulfilling input required")) report.progress++;
}

const calls = {
  "tools/list": (params) => client.listTools(params),
  "tools/call": (params) => client.callTool(params, { onprogress }),
  "resources/list": (params) => client.listResources(params),
  "resources/read": (params) => client.readResource(params),
  "prompts/list": (params) => client.listPrompts(params),
  "prompts/get": (params) => client.getPrompt(params),
};

function asResult(error) {
  if (!(error instanceof ProtocolError)) throw error;
  return { error: { code: error.code, message: error.message } };
}

const transport = openTransport();
try {
  await client.connect(transport);
  report.protocolVersion = client.getNegotiatedProtocolVersion();
  for (const { method, params } of JSON.parse(steps)) {
    report.results.push(await calls[method](params).catch(asResult));
  }
  await transport.terminateSession?.();
} finally {
  await client.close();
}
console.log(JSON.stringify(report));
