// Saves screenshots of the status page in $SCREENSHOTS: with no servers, with traffic, with failures, and with
// projects, several sessions, a denial, a held tool and a question.
// The daemon is real, and its servers are scripted.
// The charts have one point a minute, so TRAFFIC_MINUTES=N keeps the calls coming for a fuller picture.

import { mkdirSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";

import { launch, waitForText } from "./browser.mjs";
import { Daemon, scriptedServer } from "./daemon.mjs";

const VARIANTS = {
  light: [1440, "light"],
  dark: [1440, "dark"],
  narrow: [390, "light"],
  "narrow-dark": [390, "dark"],
};
const SERVERS = {
  files: "Reads and writes project files",
  browser: "Drives a web browser",
  database: "Queries the staging database",
  tickets: "Searches and files issues",
  wiki: "Searches the team's pages",
};

const daemon = new Daemon();
const ungranted = createServer().listen(0, "127.0.0.1").unref();
const browser = await launch();
const page = await browser.newPage();

async function saveScreenshots(name, expectedHeadline) {
  for (const [variant, [width, scheme]] of Object.entries(VARIANTS)) {
    await page.setViewport({ width, height: 900 });
    await page.emulateMediaFeatures([{ name: "prefers-color-scheme", value: scheme }]);
    await page.goto(`${daemon.url}/ui`);
    await waitForText(page, "h1", expectedHeadline);
    await page.screenshot({ path: join(process.env.SCREENSHOTS, `${name}-${variant}.png`), fullPage: true });
  }
}

async function makeTraffic() {
  const end = Date.now() + Number(process.env.TRAFFIC_MINUTES ?? 0) * 60_000;
  const randomUpTo = (max) => Math.ceil(Math.random() ** 2 * max);
  do {
    await daemon.call("database", "echo");
    await daemon.call("files", "big", { bytes: randomUpTo(60_000) });
    await daemon.call("tickets", Math.random() < 0.1 ? "fail" : "echo");
    await daemon.call("files", "echo");
    await daemon.call("browser", "wait", { ms: randomUpTo(3000) });
  } while (Date.now() < end);
}

async function addTeamwork(servers) {
  const tool = (name) => ({ name, inputSchema: { type: "object" } });
  const catalog = daemon.write("payments.json", [tool("list_invoices")]);
  daemon.write("mcp-configs.json", {
    ...servers,
    payments: scriptedServer({ catalog }, { description: "Reads invoices", onToolChange: "hold" }),
    scraper: scriptedServer({ probes: true }, { description: "Fetches pages", sandbox: true }),
  });
  await daemon.post({ action: "stop", mcpName: "tickets" });
  const cwd = daemon.addProject("shop", { storybook: scriptedServer({}, { description: "Renders components" }) });
  await daemon.call("storybook", "echo", {}, { cwd });
  await daemon.call("browser", "echo", {}, { instance: "review" });
  await daemon.call("browser", "echo", {}, { token: "ci" });
  await daemon.call("scraper", "connect", { address: `127.0.0.1:${ungranted.address().port}` });
  await daemon.post({ action: "tools", mcpName: "payments" });
  daemon.write("payments.json", [tool("list_invoices"), tool("refund_invoice")]);
  await daemon.post({ action: "review", mcpName: "payments" });
  const params = { message: "Overwrite notes.md?", requestedSchema: { type: "object", properties: {} } };
  await daemon.call("files", "ask", { method: "elicitation/create", params });
}

try {
  mkdirSync(process.env.SCREENSHOTS, { recursive: true });
  daemon.nameCallers({ ci: "caller" });
  await daemon.start();
  await saveScreenshots("empty", /No servers/);

  const restarts = { database: { initial: "50ms", attempts: 3 }, tickets: { initial: "30s" } };
  const entries = Object.entries(SERVERS).map(([name, description]) => [
    name,
    scriptedServer({ failWhile: daemon.path(`fail-${name}`) }, { description, restart: restarts[name] }),
  ]);
  daemon.write("mcp-configs.json", Object.fromEntries(entries));
  await makeTraffic();
  await saveScreenshots("busy", /healthy/);

  daemon.write("fail-database", "");
  await daemon.call("database", "crash");
  await daemon.call("tickets", "crash");
  await waitForText(page, "#attention", /Failed/);
  await saveScreenshots("failing", /need attention/);

  await addTeamwork(Object.fromEntries(entries));
  await saveScreenshots("team", /payments need attention/);
} finally {
  await browser.close();
  await daemon.remove();
}
