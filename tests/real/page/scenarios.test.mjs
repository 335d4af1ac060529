// Tests the status page with projects, several sessions and callers, and a config that changes. The tests share one
// daemon, and each writes the config that it needs.

/* global document */

import assert from "node:assert/strict";
import { once } from "node:events";
import { existsSync, mkdirSync, readFileSync, rmSync } from "node:fs";
import { createServer } from "node:net";
import { after, afterEach, before, beforeEach, test } from "node:test";

import { button, card, click, launch, openPage, overflowingElements, row, waitForText } from "./browser.mjs";
import { Daemon, scriptedServer, waitUntil } from "./daemon.mjs";

const PHONE = { width: 390, height: 740 };
const NO_RESTARTS = { restart: { attempts: 1 } };
const QUESTION = {
  method: "elicitation/create",
  params: { message: "Delete <b>3</b> rows?", requestedSchema: { type: "object", properties: {} } },
};

const daemon = new Daemon();
let browser, page, consoleErrors;

const configure = (servers) => daemon.write("mcp-configs.json", servers);
const failingServer = (entry) => scriptedServer({ failWhile: daemon.write("fail", "") }, { ...NO_RESTARTS, ...entry });
const tool = (name, description) => ({ name, description, inputSchema: { type: "object" } });
const textsOf = (selector) => page.$$eval(selector, (elements) => elements.map((element) => element.innerText));

/** Adds a project for the length of one test. */
function addProject(t, folder, servers) {
  const root = daemon.addProject(folder, servers);
  t.after(() => daemon.cli(["trust", "--revoke"], { cwd: root }));
  return root;
}

/** The page polls at once when its visibility changes. The tests use that, so as not to wait a second for each poll. */
async function open() {
  page = await openPage(browser, daemon.url, consoleErrors);
  const pollOften = () => void setInterval(() => document.dispatchEvent(new Event("visibilitychange")), 250);
  await page.evaluate(pollOften);
  await page.evaluateOnNewDocument(pollOften);
}

async function logInAs(token) {
  await page.evaluate((value) => sessionStorage.setItem("mcp-on-demand-token", value), token);
  await page.reload();
  await waitForText(page, "#daemon", new RegExp(token));
}

/** Clicks a button in the table of servers, and waits for its notice. */
async function operate(label, notice) {
  await click(page, button(label));
  await waitForText(page, "#notices", notice);
}

before(async () => {
  daemon.nameCallers({ dev: "caller", ops: "admin" });
  await daemon.start();
  browser = await launch();
});

after(async () => {
  await browser?.close();
  await daemon.remove();
});

beforeEach(async () => {
  consoleErrors = [];
  await open();
});

afterEach(async () => {
  await page.close();
  assert.deepEqual(consoleErrors, []);
});

test("a project's servers are shown with their project, and only to an admin", async (t) => {
  configure({ db: scriptedServer() });
  const shop = addProject(t, "north/shop", { db: scriptedServer() });
  const broken = addProject(t, "south/shop", { db: failingServer() });
  await operate("Start db in north/shop", /Started db in north\/shop/);
  await waitForText(page, row("db in north/shop"), /Ready/);
  await waitForText(page, row("db"), /Stopped/);
  assert.equal((await daemon.processOf("db", { cwd: shop })).cwd, shop);

  await daemon.call("db", "echo", {}, { cwd: broken });
  await waitForText(page, "h1", /db in south\/shop has failed/);
  await waitForText(page, "#calls", /db in south\/shop echo/);
  assert.match(daemon.cli(["status"]), /^db +failed .*south\/shop +exited with status 3/m);

  await logInAs("dev");
  assert.deepEqual(await textsOf("#servers .expand"), ["db"]);
  assert.doesNotMatch(JSON.stringify(await daemon.post({ action: "overview", token: "dev" })), /shop/);
});

test("a server that nothing restarts is down, and reads as healthy once its config is fixed", async () => {
  configure({ listed: failingServer(), erring: scriptedServer() });
  // A start that was only for the tool list leaves the session stopped.
  await daemon.post({ action: "tools", mcpName: "listed" });
  await waitForText(page, "h1", /listed could not start/);
  for (let calls = 0; calls < 6; calls++) {
    await daemon.call("listed", "echo");
    await daemon.call("erring", "fail");
  }
  await waitForText(page, "h1", /listed and erring need attention/);

  configure({ listed: scriptedServer(), erring: scriptedServer({}, { env: { KEY: "right" } }) });
  await waitForText(page, "#headline", /All servers are healthy\s+2 of 2 servers running/);
  assert.doesNotMatch(daemon.cli(["status"]), /status 3/);
});

test("a command that an error quotes is shown as code", async () => {
  configure({ keyed: scriptedServer({}, { ...NO_RESTARTS, env: { KEY: "${secret:KEY}" } }) });
  await operate("Start keyed", /Could not start keyed/);
  assert.deepEqual(await textsOf("#notices code"), ["mcp-on-demand secret set KEY"]);
  await waitForText(page, card("keyed"), /sets with mcp-on-demand secret set KEY/);
});

test("a button acts on the session in whose row it is", async () => {
  configure({ multi: scriptedServer() });
  const sessions = { one: { instance: "one" }, two: { instance: "two" }, dev: { token: "dev" } };
  const pids = {};
  for (const [name, fields] of Object.entries(sessions)) pids[name] = (await daemon.processOf("multi", fields)).pid;
  const runningPids = async () => {
    const { details } = await daemon.post({ action: "list" });
    return details.filter(({ name }) => name === "multi").map(({ pid }) => pid);
  };

  await operate("Stop multi (instance one)", /Stopped multi \(instance one\)/);
  assert.deepEqual(await runningPids(), [pids.two, pids.dev]);

  await logInAs("ops");
  await operate("Restart multi (instance two)", /Restarted/);
  const [restarted, untouched, ...others] = await runningPids();
  assert.deepEqual([restarted !== pids.two, untouched, others], [true, pids.dev, []]);
  await operate("Restart multi (caller dev)", /Restarted multi \(caller dev\)/);
  assert.notEqual((await daemon.processOf("multi", sessions.dev)).pid, pids.dev);

  await logInAs("dev");
  assert.deepEqual(await textsOf(".session-row"), []);
  await operate("Stop multi", /Stopped multi/);
  assert.deepEqual(await runningPids(), [restarted]);
});

test("slow starts leave the page live, and each reports how it ended", async (t) => {
  const hold = daemon.write("hold", "");
  t.after(() => rmSync(hold, { force: true }));
  const names = Array.from({ length: 7 }, (_, index) => `slow${index}`);
  configure(Object.fromEntries(names.map((name) => [name, scriptedServer({ holdWhile: hold })])));
  await waitForText(page, row("slow6"), /Stopped/);
  await page.$$eval("#servers button.start", (buttons) => buttons.forEach((element) => element.click()));
  // Only a poll that gets through can show this.
  await waitForText(page, "#headline", /7 starting/);
  await operate("Stop slow0", /Stopped slow0/);
  assert.match(await page.$eval("#daemon", (element) => element.innerText), /Live/);

  process.kill((await daemon.post({ action: "list" })).details.find(({ name }) => name === "slow1").pid, "SIGKILL");
  await waitForText(page, "#notices", /Could not start slow1[^]*SIGKILL/);
  rmSync(hold);
  await waitForText(page, "#notices", /Started slow6/);
});

test("long names fit in 390 px, and can be read to their ends", async (t) => {
  const long = (ending) => `a_name_that_is_far_too_long_for_a_phone_and_has_no_place_to_break_${ending}`;
  const catalog = daemon.write("long.json", [tool(long("tool"), long("description"))]);
  configure({
    [long("failing")]: failingServer(),
    [long("ok")]: scriptedServer({ catalog }),
    [long("new")]: scriptedServer(),
  });
  addProject(t, long("project"), { [long("local")]: scriptedServer() });
  await daemon.call(long("failing"), "echo");
  await daemon.call(long("ok"), long("tool"), {}, { instance: "x".repeat(64) });
  await page.setViewport(PHONE);
  await click(page, `${card(long("failing"))} button.start`);
  await waitForText(page, "#notices", /Could not restart/);
  await waitForText(page, "#servers", /_local/);
  await waitForText(page, "#tools", /_tool/);
  await page.$$eval(".expand, summary", (elements) => elements.forEach((element) => element.click()));

  assert.deepEqual(await overflowingElements(page), []);
  const isCut = (element) => element.scrollWidth > element.clientWidth;
  assert.equal(await page.$eval(`${row(long("ok"))} .expand span`, isCut), false);
});

test("the search ranks as the command does, and starts no server", async () => {
  const catalog = daemon.write("tracker.json", [
    tool("list_labels", "Lists the labels that an issue can have."),
    tool("close_milestone", "Closes a milestone."),
    tool("create_issue", "Creates an issue."),
  ]);
  const servers = { tracker: scriptedServer({ catalog }) };
  configure(servers);
  const { matches } = await daemon.post({ action: "search", query: "creating issues" });
  assert.deepEqual(
    matches.map(({ toolName }) => toolName),
    ["create_issue", "list_labels"],
  );

  configure({ ...servers, unlisted: scriptedServer({ record: daemon.path("unlisted.log") }) });
  await waitForText(page, "#tools", /List tools of\s+unlisted/);
  await page.type("#tool-query", "creating issues");
  await waitUntil("the search has caught up", () => page.$('#tools [aria-busy="false"]'));
  assert.deepEqual(await textsOf("#tools summary code"), ["create_issue", "list_labels"]);
  assert.equal(existsSync(daemon.path("unlisted.log")), false);
});

test("the tokens saved in every prompt leave out a removed server, as /metrics does", async () => {
  const savedByServer = async () => {
    const metrics = await (await fetch(`${daemon.url}/metrics`)).text();
    const series = [...metrics.matchAll(/^mcp_on_demand_context_tokens_saved\{server="(.*)"\} ([1-9]\d*)$/gm)];
    return Object.fromEntries(series.map(([, server, tokens]) => [server, Number(tokens)]));
  };
  const waitForSaved = (tokens) => waitForText(page, "#headline", new RegExp(` ${tokens.toLocaleString("en")} tokens`));
  configure({ kept: scriptedServer(), removed: scriptedServer() });
  for (const mcpName of ["kept", "removed"]) await daemon.post({ action: "start", mcpName, showTools: false });
  const { kept, removed } = await waitUntil("both are counted", async () => {
    const saved = await savedByServer();
    return saved.kept && saved.removed && saved;
  });
  await waitForSaved(kept + removed);

  // After a restart of the daemon, a server has cached tools and no session.
  await page.close();
  await daemon.stop();
  await daemon.start();
  await open();
  await waitUntil("the cached tools are counted", async () => (await savedByServer()).removed);
  configure({ kept: scriptedServer() });
  // A scrape drops the series of a removed server, so the page and `status` are read before one.
  await waitForSaved(kept);
  assert.equal((await daemon.post({ action: "status" })).tokensSaved.context, kept);
  assert.deepEqual(await savedByServer(), { kept });
});

test("no notice covers the control that has the focus", async () => {
  configure({ first: failingServer(), second: failingServer(), third: failingServer() });
  await page.setViewport(PHONE);
  await waitForText(page, row("third"), /Stopped/);
  await page.$$eval("#servers button.start", (buttons) => buttons.forEach((element) => element.click()));
  await waitUntil("there are three notices", async () => (await textsOf(".notice")).length === 3);
  await waitForText(page, "h1", /first, second and third/);

  const covered = [];
  for (let presses = 0; presses < 25; presses++) {
    await page.keyboard.press("Tab");
    const label = await page.evaluate(async () => {
      await new Promise(globalThis.requestAnimationFrame);
      const [focused, notices] = [document.activeElement, document.querySelector("#notices")];
      if (!focused.matches("button, input, summary") || notices.contains(focused)) return null;
      const [a, b] = [focused.getBoundingClientRect(), notices.getBoundingClientRect()];
      return a.top < b.bottom && b.top < a.bottom && a.left < b.right && b.left < a.right ? focused.outerHTML : null;
    });
    if (label) covered.push(label);
  }
  assert.deepEqual(covered, []);
});

test("a restart keeps the variables and the directory of the shell that started the server", async () => {
  configure({ shell: scriptedServer({}, { inheritEnv: ["REGION"], env: { KEY: "${API_KEY}" } }) });
  const cwd = daemon.path("shell");
  mkdirSync(cwd);
  daemon.cli(["start", "shell"], { cwd, env: { API_KEY: "from-the-shell", REGION: "north" } });
  const started = await daemon.processOf("shell");
  daemon.cli(["start"], { env: { REGION: "south" } });

  await operate("Restart shell", /Restarted shell/);
  const restarted = await daemon.processOf("shell");
  assert.notEqual(restarted.pid, started.pid);
  assert.deepEqual([restarted.env.KEY, restarted.env.REGION, restarted.cwd], ["from-the-shell", "north", cwd]);

  await operate("Stop shell", /Stopped shell/);
  await operate("Start shell", /Started shell/);
  const again = await daemon.processOf("shell");
  assert.deepEqual([again.env.KEY, again.env.REGION, again.cwd], ["from-the-shell", "south", cwd]);
});

test("denials, held tools and open questions are shown with what to do, until that is done", async (t) => {
  const listener = createServer().listen(0, "127.0.0.1");
  t.after(() => listener.close());
  await once(listener, "listening");
  const { port } = listener.address();
  const catalog = daemon.write("held.json", [tool("plain", "Is plain.")]);
  configure({
    confined: scriptedServer({ probes: true }, { sandbox: true }),
    held: scriptedServer({ catalog }, { onToolChange: "hold" }),
    asking: scriptedServer(),
  });
  await daemon.call("confined", "connect", { address: `127.0.0.1:${port}` });
  await daemon.post({ action: "tools", mcpName: "held" });
  daemon.write("held.json", [...JSON.parse(readFileSync(catalog)), tool("added", "Is new.")]);
  await daemon.post({ action: "review", mcpName: "held", showHeld: true });
  await daemon.call("asking", "ask", QUESTION, { token: "dev" });

  await waitForText(page, "#denials", new RegExp(`mcp-on-demand allow confined net localhost:${port}`));
  await waitForText(page, card("held"), /Held tools: added\s+1 change held until approved[^]*review held/);
  await waitForText(page, "#questions", /asking\s+ask[^]*Only dev can answer/);
  assert.doesNotMatch((await textsOf("#questions"))[0], /Delete/);

  await logInAs("dev");
  await waitForText(page, "#questions", /Delete <b>3<\/b> rows\?\s+Repeat the call with --answer/);
  await waitForText(page, card("held"), /ask an admin/);
  assert.equal(await page.$("#denials"), null);

  await logInAs("ops");
  daemon.cli(["allow", "confined", "net", `localhost:${port}`]);
  await daemon.post({ action: "approve", mcpName: "held" });
  await waitForText(page, "h1", /A question waits for an answer/);
  await daemon.call("asking", "ask", QUESTION, { token: "dev", answers: ["decline"] });
  await waitForText(page, "h1", /All servers are healthy/);
  assert.deepEqual(await textsOf("#attention .card"), []);
});
