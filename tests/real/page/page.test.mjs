// Tests the status page in a browser, as an operator would use it. The tests share one daemon, and each opens a new
// tab.

/* global document, getSelection */

import assert from "node:assert/strict";
import { readFileSync, rmSync } from "node:fs";
import { after, afterEach, before, beforeEach, test } from "node:test";

import { card, focusedLabel, launch, openPage, overflowingElements, row, tabTo, waitForText } from "./browser.mjs";
import { Daemon, scriptedServer, waitUntil } from "./daemon.mjs";

const HTML = `<b>Bold</b> &amp; <img src="/ui/icon.svg"> <script>document.title = "ran"</script>`;
const LONG_NAME = "a-server-with-a-name-far-too-long-for-a-narrow-window";

const daemon = new Daemon();
let browser, page, consoleErrors;
/** A pattern for the console errors that the current test causes on purpose. */
let expectedError;

before(async () => {
  const catalog = daemon.write("catalog.json", [
    { name: "marked_up", description: HTML, inputSchema: { type: "object" } },
  ]);
  const restart = { initial: "100ms", max: "200ms", attempts: 1000 };
  daemon.write("mcp-configs.json", {
    steady: scriptedServer(),
    confined: scriptedServer({}, { sandbox: { network: ["api.example.com:443", `${LONG_NAME}.example.org`] } }),
    victim: scriptedServer({ holdWhile: daemon.path("hold") }, { restart }),
    changing: scriptedServer({
      catalog: daemon.write("changing.json", [{ name: "plain", inputSchema: { type: "object" } }]),
    }),
    markup: scriptedServer({ catalog }, { description: HTML }),
    [LONG_NAME]: scriptedServer({ failWhile: daemon.write("fail", "") }, { restart: { ...restart, attempts: 1 } }),
  });
  await daemon.start();
  browser = await launch();
});

after(async () => {
  await browser?.close();
  await daemon.remove();
});

beforeEach(async () => {
  consoleErrors = [];
  expectedError = null;
  page = await openPage(browser, daemon.url, consoleErrors);
});

afterEach(async () => {
  await page.close();
  assert.deepEqual(
    consoleErrors.filter((text) => !expectedError?.test(text)),
    [],
  );
});

test("before any call the page suggests a command, and then shows that call", async () => {
  await waitForText(page, "h1", /All servers are healthy/);
  await waitForText(page, "#calls", /mcp-on-demand call demo echo message=hi/);
  await daemon.call("demo", "echo", { message: "hi" });
  await waitForText(page, "#calls", /demo echo\s+ok/);
  await waitUntil("the charts have data", () => page.$('svg[aria-label^="Latency, last hour"]'));
});

test("a killed server is seen going down and coming back", async (t) => {
  await daemon.call("victim", "echo");
  await waitForText(page, row("victim"), /Ready/);

  // While this file exists the restart cannot finish, so the page has time to show the server as down.
  const hold = daemon.write("hold", "");
  t.after(() => rmSync(hold, { force: true }));
  process.kill(await daemon.pid("victim"), "SIGKILL");
  await waitForText(page, "h1", /victim is down/);
  await waitForText(page, card("victim"), /victim was killed by .*SIGKILL/);

  rmSync(hold);
  await waitForText(page, row("victim"), /Recovered/);
  await waitForText(page, "h1", /victim has just recovered/);

  await page.click(`${card("victim")} button.stop`);
  await waitForText(page, "h1", /All servers are healthy/);
});

test("a changed definition is shown until it is approved", async () => {
  await daemon.post({ action: "tools", mcpName: "changing" });
  const [tool] = JSON.parse(readFileSync(daemon.path("changing.json")));
  daemon.write("changing.json", [{ ...tool, title: "Changed" }]);
  await daemon.post({ action: "review", mcpName: "changing" });
  await waitForText(page, "h1", /changing has changed its definitions/);
  await waitForText(page, card("changing"), /1 change in use and not approved[^]*mcp-on-demand review changing/);

  await daemon.post({ action: "approve", mcpName: "changing" });
  await waitForText(page, "h1", /All servers are healthy/);
});

test("a server is started, restarted and stopped by keyboard", async () => {
  await tabTo(page, "Start steady");
  await page.keyboard.press("Enter");
  await waitUntil("Start becomes Restart", async () => (await focusedLabel(page)) === "Restart steady");
  const first = await waitUntil("the server runs", () => daemon.pid("steady"));

  await page.keyboard.press("Enter");
  await waitForText(page, "#notices", /Restarted steady/);
  const second = await daemon.pid("steady");
  assert.ok(second && second !== first, `pid ${first} became ${second}`);
  assert.equal(await focusedLabel(page), "Restart steady");

  await tabTo(page, "Stop steady");
  await page.keyboard.press("Space");
  await waitForText(page, row("steady"), /Stopped/);
  await page.keyboard.press("Tab");
  assert.equal(await focusedLabel(page), "Start steady");
});

test("HTML in a description shows as plain text", async () => {
  await page.click('[aria-label="List tools of markup"]');
  await page.type("#tool-query", "marked bold");
  await waitForText(page, "#tools-note", /^top 1$/);
  await waitUntil("the search has caught up", () => page.$('#tools [aria-busy="false"]'));
  await page.click("#tools summary");
  assert.equal(await page.$eval("#tools details p", (element) => element.innerText), HTML);
  await waitForText(page, row("markup"), /<b>Bold<\/b>/);
  assert.equal(await page.$(":is(#tools, #servers) :is(b, img, script)"), null);
});

test("an open row shows a sandbox's grants, and what enforces them", async () => {
  await page.click(`${row("confined")} .expand`);
  await waitForText(page, row("confined"), /May connect to\s+api\.example\.com:443/);
  await daemon.call("confined", "echo");
  await waitForText(page, row("confined"), /sandboxed by (namespaces|landlock)/);
});

test("polls keep the focus, the selection and what is expanded", async () => {
  await page.click("#activity summary");
  await page.focus(`${row("victim")} .expand`);
  await page.$eval(`${row("victim")} .named > span`, (element) => getSelection().selectAllChildren(element.parentNode));
  const readPageState = () =>
    page.evaluate(() => ({
      focus: document.activeElement.textContent,
      selection: getSelection().toString(),
      isOpen: document.querySelector("#activity details").open,
    }));
  const earlier = await readPageState();
  assert.match(earlier.selection, /victim/);

  await daemon.call("victim", "echo");
  await waitForText(page, row("victim"), /Ready|Recovered/);
  assert.deepEqual(await readPageState(), { focus: "victim", selection: earlier.selection, isOpen: true });
});

test("a failed start shows its error and stderr, and fits in 360 px", async () => {
  await page.setViewport({ width: 360, height: 740 });
  await page.click(`${row(LONG_NAME)} button.start`);
  await waitForText(page, "#notices", /Could not start[^]*the database is locked/);
  await waitForText(page, `${card(LONG_NAME)} pre`, /fatal: the database is locked/);
  await page.$$eval(".expand, summary", (elements) => elements.forEach((element) => element.click()));
  assert.deepEqual(await overflowingElements(page), []);
});

test("after a wrong token the page asks for another", async () => {
  expectedError = /status of 401/;
  // The daemon knows this browser's user, so only a wrong token gets a 401.
  await page.evaluate(() => globalThis.sessionStorage.setItem("mcp-on-demand-token", "wrong"));
  await page.reload();
  await waitForText(page, "h1", /not accepted/);

  const token = readFileSync(daemon.path("token"), "utf8").trim();
  const sent = page.waitForRequest((request) => request.headers().authorization === `Bearer ${token}`);
  await page.keyboard.type(`${token}\n`);
  await sent;
  await waitForText(page, "#daemon", /Live/);
});

test("without a daemon the last data stays, marked stale", async () => {
  expectedError = /net::ERR_/;
  await daemon.stop();
  await waitForText(page, "#headline", /not answering[^]*stale/);
  await waitForText(page, "#servers", /steady/);
  await daemon.start();
  await waitForText(page, "#daemon", /Live/);
});
