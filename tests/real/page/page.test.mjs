// The status page as someone on call uses it. The tests share one daemon, and each opens a tab of its own.

/* global document, getSelection */

import assert from "node:assert/strict";
import { readFileSync, rmSync } from "node:fs";
import { after, afterEach, before, beforeEach, test } from "node:test";

import { focusedLabel, launch, sees, tabTo } from "./browser.mjs";
import { Daemon, scripted, until } from "./daemon.mjs";

const HTML = `<b>Bold</b> &amp; <img src="/ui/icon.svg"> <script>document.title = "ran"</script>`;
const LONG_NAME = "a-server-with-a-name-far-too-long-for-a-narrow-window";

const row = (name) => `#servers [data-server="${name}"]`;
const card = (name) => `#trouble [data-server="${name}"]`;

const daemon = new Daemon();
let browser, page, complaints;
/** The console errors that a test causes on purpose. */
let expected;

before(async () => {
  const catalog = daemon.write("catalog.json", [{ name: "marked_up", description: HTML, inputSchema: { type: "object" } }]);
  const restart = { initial: "100ms", max: "200ms", attempts: 1000 };
  daemon.write("mcp-configs.json", {
    steady: scripted(),
    victim: scripted({ holdWhile: daemon.path("hold") }, { restart }),
    markup: scripted({ catalog }, { description: HTML }),
    [LONG_NAME]: scripted({ failWhile: daemon.write("fail", "") }, { restart: { ...restart, attempts: 1 } }),
  });
  await daemon.start();
  browser = await launch();
});

after(async () => {
  await browser?.close();
  await daemon.remove();
});

beforeEach(async () => {
  [complaints, expected] = [[], null];
  page = await browser.newPage();
  page.on("console", (message) => message.type() === "error" && complaints.push(message.text()));
  page.on("pageerror", (error) => complaints.push(error.message));
  await page.evaluateOnNewDocument(() => {
    document.addEventListener("securitypolicyviolation", (event) => console.error(`CSP: ${event.violatedDirective}`));
  });
  const response = await page.goto(`${daemon.url}/ui`);
  assert.match(response.headers()["content-security-policy"], /default-src 'none'/);
  await sees(page, "#daemon", /Live/);
});

afterEach(async () => {
  await page.close();
  assert.deepEqual(complaints.filter((text) => !expected?.test(text)), []);
});

test("before any call it says what to run, and that works", async () => {
  await sees(page, "h1", /All servers are healthy/);
  await sees(page, "#calls", /mcp-on-demand call demo echo message=hi/);
  await daemon.call("demo", "echo", { message: "hi" });
  await sees(page, "#calls", /demo echo\s+ok/);
  await until("the charts have data", () => page.$('svg[aria-label^="Latency, last hour"]'));
});

test("a killed server is seen going down and coming back", async (t) => {
  await daemon.call("victim", "echo");
  await sees(page, row("victim"), /Ready/);

  // Holding the next start keeps it down for as long as the page needs.
  const hold = daemon.write("hold", "");
  t.after(() => rmSync(hold, { force: true }));
  process.kill(await daemon.pid("victim"), "SIGKILL");
  await sees(page, "h1", /victim is down/);
  await sees(page, card("victim"), /victim was killed by .*SIGKILL/);

  rmSync(hold);
  await sees(page, row("victim"), /Recovered/);
  await sees(page, "h1", /victim has just recovered/);

  await page.click(`${card("victim")} button.stop`);
  await sees(page, "h1", /All servers are healthy/);
});

test("a server is started, restarted and stopped by keyboard", async () => {
  await tabTo(page, "Start steady");
  await page.keyboard.press("Enter");
  await until("Start becomes Restart", async () => (await focusedLabel(page)) === "Restart steady");
  const first = await until("it runs", () => daemon.pid("steady"));

  await page.keyboard.press("Enter");
  await sees(page, "#notices", /Restarted steady/);
  const second = await daemon.pid("steady");
  assert.ok(second && second !== first, `pid ${first} became ${second}`);
  assert.equal(await focusedLabel(page), "Restart steady");

  await tabTo(page, "Stop steady");
  await page.keyboard.press("Space");
  await sees(page, row("steady"), /Stopped/);
  await page.keyboard.press("Tab");
  assert.equal(await focusedLabel(page), "Start steady");
});

test("HTML in a description shows as plain text", async () => {
  await page.click('[aria-label="List tools of markup"]');
  await page.type("#tool-query", "marked bold");
  await sees(page, "#tools-note", /^1 of/);
  await page.click("#tools summary");
  assert.equal(await page.$eval("#tools details p", (element) => element.innerText), HTML);
  await sees(page, row("markup"), /<b>Bold<\/b>/);
  assert.equal(await page.$(":is(#tools, #servers) :is(b, img, script)"), null);
});

test("polls keep the focus, the selection and what is unfolded", async () => {
  await page.click("#activity summary");
  await page.focus(`${row("victim")} .unfold`);
  await page.$eval(`${row("victim")} .named > span`, (element) => getSelection().selectAllChildren(element.parentNode));
  const look = () =>
    page.evaluate(() => ({
      focus: document.activeElement.textContent,
      selection: getSelection().toString(),
      isOpen: document.querySelector("#activity details").open,
    }));
  const earlier = await look();
  assert.match(earlier.selection, /victim/);

  await daemon.call("victim", "echo");
  await sees(page, row("victim"), /Ready|Recovered/);
  assert.deepEqual(await look(), { focus: "victim", selection: earlier.selection, isOpen: true });
});

test("a failed start shows its error and stderr, and fits in 360 px", async () => {
  await page.setViewport({ width: 360, height: 740 });
  await page.click(`${row(LONG_NAME)} button.start`);
  await sees(page, "#notices", /Could not start[^]*the database is locked/);
  await sees(page, `${card(LONG_NAME)} pre`, /fatal: the database is locked/);
  await page.$$eval(".unfold, summary", (elements) => elements.forEach((element) => element.click()));

  const overflowing = await page.$$eval("html, .panel, .card, .scroll, .notice", (elements) =>
    elements.filter((element) => element.scrollWidth > element.clientWidth).map((element) => element.cloneNode().outerHTML),
  );
  assert.deepEqual(overflowing, []);
});

test("a refused token is asked for again", async () => {
  expected = /status of 401/;
  // The daemon knows this browser's user, so only a wrong token gets a 401.
  await page.evaluate(() => globalThis.sessionStorage.setItem("mcp-on-demand-token", "wrong"));
  await page.reload();
  await sees(page, "h1", /not accepted/);

  const token = readFileSync(daemon.path("token"), "utf8").trim();
  const sent = page.waitForRequest((request) => request.headers().authorization === `Bearer ${token}`);
  await page.keyboard.type(`${token}\n`);
  await sent;
  await sees(page, "#daemon", /Live/);
});

test("without a daemon the last data stays, marked stale", async () => {
  expected = /net::ERR_/;
  await daemon.stop();
  await sees(page, "#verdict", /not answering[^]*stale/);
  await sees(page, "#servers", /steady/);
  await daemon.start();
  await sees(page, "#daemon", /Live/);
});
