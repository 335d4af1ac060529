// A stdio server that gets a page with Node's own `fetch`, which ignores proxy variables by default.
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import { z } from "zod";

const mcp = new McpServer({ name: "node-fetch", version: "1.0.0" });
mcp.registerTool("fetch", { description: "Get a page.", inputSchema: { url: z.string() } }, async ({ url }) => {
  const response = await fetch(url);
  return { content: [{ type: "text", text: await response.text() }] };
});
await mcp.connect(new StdioServerTransport());
