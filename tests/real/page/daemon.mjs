// Runs a real daemon in a temporary home, on a free loopback port.

import { execFileSync, spawn } from "node:child_process";
import { createHash } from "node:crypto";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, readFileSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

const DEADLINE_MS = 15_000;

/** Polls until `probe` returns a truthy value, and returns that value. */
export async function waitUntil(what, probe) {
  const deadline = Date.now() + DEADLINE_MS;
  for (;;) {
    let cause;
    try {
      const value = await probe();
      if (value) return value;
    } catch (error) {
      cause = error;
    }
    if (Date.now() > deadline) throw new Error(`Gave up waiting until ${what}`, { cause });
    await sleep(25);
  }
}

/** Builds the config entry of a scripted server. `script` sets its behaviour, and `entry` adds keys. */
export const scriptedServer = (script = {}, entry = {}) => ({
  command: process.env.SCRIPTED_SERVER,
  args: [JSON.stringify(script)],
  ...entry,
});

export class Daemon {
  home = realpathSync(mkdtempSync(join(tmpdir(), "mod-page-")));
  port = 0;
  #child;

  get url() {
    return `http://127.0.0.1:${this.port}`;
  }

  path(name) {
    return join(this.home, name);
  }

  write(name, value) {
    writeFileSync(this.path(name), JSON.stringify(value));
    return this.path(name);
  }

  get #env() {
    return { PATH: process.env.PATH, HOME: this.home, MCP_ON_DEMAND_HOME: this.home, MCP_ON_DEMAND_PORT: this.port };
  }

  /** Gives each name a role, before the daemon starts. A caller's token is their name. */
  nameCallers(roles) {
    const entries = Object.entries(roles).map(([name, role]) => {
      const digest = createHash("sha256").update(name).digest("hex");
      return `[[callers]]\nname = "${name}"\ntoken_sha256 = "${digest}"\nrole = "${role}"\n`;
    });
    writeFileSync(this.path("settings.toml"), entries.join(""));
  }

  /** Runs a command as the user would in a shell, and returns its output. */
  cli(args, { cwd = this.home, env = {} } = {}) {
    const options = { cwd, env: { ...this.#env, ...env }, timeout: DEADLINE_MS, stdio: "pipe", encoding: "utf8" };
    return execFileSync(process.env.BINARY, args, options);
  }

  /** Makes a trusted project that defines these servers, and returns its root. */
  addProject(folder, mcpServers) {
    mkdirSync(this.path(folder), { recursive: true });
    this.write(`${folder}/.mcp.json`, { mcpServers });
    this.cli(["trust"], { cwd: this.path(folder) });
    return this.path(folder);
  }

  /** Starts the daemon. After a `stop`, the daemon starts again on the same port. */
  async start() {
    this.#child = spawn(process.env.BINARY, ["manager"], { env: this.#env, cwd: this.home, stdio: "ignore" });
    this.port = await waitUntil("the daemon listens", () => {
      const { pid, port } = JSON.parse(readFileSync(this.path("session.json")));
      return pid === this.#child.pid && port;
    });
  }

  async stop() {
    if (this.#child?.kill()) await once(this.#child, "exit");
  }

  async remove() {
    await this.stop();
    rmSync(this.home, { recursive: true, force: true });
  }

  /** Posts an action as the owner, or else with the request's `token`. */
  async post({ token, ...request }) {
    const signal = AbortSignal.timeout(DEADLINE_MS);
    const headers = token ? { authorization: `Bearer ${token}` } : {};
    const response = await fetch(this.url, { method: "POST", headers, body: JSON.stringify(request), signal });
    return response.json();
  }

  call(mcpName, toolName, args = {}, fields = {}) {
    return this.post({ action: "call", mcpName, toolName, args, format: "text", ...fields });
  }

  /** Returns the `pid`, `cwd` and `env` of the process that serves a request with these fields. */
  async processOf(mcpName, fields = {}) {
    const reply = await this.call(mcpName, "info", {}, { format: "json", ...fields });
    if (!reply.success) throw new Error(reply.error);
    return reply.result.structuredContent;
  }

  /** Returns the server's pid, or undefined if the server is not ready. */
  async pid(name) {
    const { details } = await this.post({ action: "list" });
    return details.find((session) => session.name === name && session.state === "ready")?.pid;
  }
}
