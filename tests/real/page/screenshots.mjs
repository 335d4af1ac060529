// Saves the page of a real daemon, empty, busy and failing, in $SCREENSHOTS. Its servers are scripted stand-ins.
// The charts have one point a minute, so TRAFFIC_MINUTES=N keeps the calls coming for a fuller picture.

import { mkdirSync } from "node:fs";
import { join } from "node:path";

import { launch, sees } from "./browser.mjs";
import { Daemon, scripted } from "./daemon.mjs";

const LOOKS = { light: [1440, "light"], dark: [1440, "dark"], narrow: [360, "light"] };
const SERVERS = {
  files: "Reads and writes project files",
  browser: "Drives a web browser",
  database: "Queries the staging database",
  tickets: "Searches and files issues",
  wiki: "Searches the team's pages",
};

const daemon = new Daemon();
const browser = await launch();
const page = await browser.newPage();

async function save(name, verdict) {
  for (const [look, [width, scheme]] of Object.entries(LOOKS)) {
    await page.setViewport({ width, height: 900 });
    await page.emulateMediaFeatures([{ name: "prefers-color-scheme", value: scheme }]);
    await page.goto(`${daemon.url}/ui`);
    await sees(page, "h1", verdict);
    await page.screenshot({ path: join(process.env.SCREENSHOTS, `${name}-${look}.png`), fullPage: true });
  }
}

async function makeTraffic() {
  const end = Date.now() + Number(process.env.TRAFFIC_MINUTES ?? 0) * 60_000;
  const upTo = (most) => Math.ceil(Math.random() ** 2 * most);
  do {
    await daemon.call("database", "echo");
    await daemon.call("files", "big", { bytes: upTo(60_000) });
    await daemon.call("tickets", Math.random() < 0.1 ? "fail" : "echo");
    await daemon.call("files", "echo");
    await daemon.call("browser", "wait", { ms: upTo(3000) });
  } while (Date.now() < end);
}

try {
  mkdirSync(process.env.SCREENSHOTS, { recursive: true });
  await daemon.start();
  await save("empty", /No servers/);

  const restarts = { database: { initial: "50ms", attempts: 3 }, tickets: { initial: "30s" } };
  const entries = Object.entries(SERVERS).map(([name, description]) => [
    name,
    scripted({ failWhile: daemon.path(`fail-${name}`) }, { description, restart: restarts[name] }),
  ]);
  daemon.write("mcp-configs.json", Object.fromEntries(entries));
  await makeTraffic();
  await save("busy", /healthy/);

  daemon.write("fail-database", "");
  await daemon.call("database", "crash");
  await daemon.call("tickets", "crash");
  await sees(page, "#trouble", /Failed/);
  await save("failing", /need attention/);
} finally {
  await browser.close();
  await daemon.remove();
}
