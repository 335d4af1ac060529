#!/usr/bin/env node
// The MCP server in the test registry's npm packages. about.json, beside it, tells the versions apart.
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { basename } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout } from "node:timers/promises";

const about = JSON.parse(readFileSync(new URL("about.json", import.meta.url), "utf8"));
if (about.crashes) throw new Error("this version crashes");
const dependency = about.dependency && (await import(about.dependency)).version;

const tools = {
  info: () => ({
    name: about.name,
    version: about.version,
    dependency,
    program: basename(process.argv[1]),
    args: process.argv.slice(2),
    env: process.env,
    cwd: process.cwd(),
    isBuilt: existsSync(new URL("built", import.meta.url)),
  }),
  read: ({ path }) => ({ text: readFileSync(path, "utf8") }),
  wait: async ({ started, until }) => {
    writeFileSync(started, "");
    while (!existsSync(until)) await setTimeout(10);
    return { ...tools.info(), isStillInstalled: existsSync(new URL(import.meta.url)) };
  },
};

async function call({ name, arguments: args }) {
  try {
    const structuredContent = await tools[name](args);
    return { content: [{ type: "text", text: JSON.stringify(structuredContent) }], structuredContent };
  } catch (error) {
    return { content: [{ type: "text", text: error.message }], isError: true };
  }
}

const methods = {
  initialize: () => ({
    protocolVersion: "2025-06-18",
    capabilities: { tools: {} },
    serverInfo: { name: about.name, version: about.version },
  }),
  ping: () => ({}),
  "tools/list": () => ({ tools: about.tools }),
  "tools/call": call,
};

createInterface({ input: process.stdin }).on("line", async (line) => {
  const { id, method, params } = JSON.parse(line);
  if (id === undefined) return;
  const outcome = methods[method]
    ? { result: await methods[method](params) }
    : { error: { code: -32601, message: "Method not found" } };
  process.stdout.write(`${JSON.stringify({ jsonrpc: "2.0", id, ...outcome })}\n`);
});
