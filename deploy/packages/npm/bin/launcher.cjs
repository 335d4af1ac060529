#!/usr/bin/env node
// Runs the binary where install.cjs has not put it in this file's place.
"use strict";

const { spawn } = require("node:child_process");
const { constants } = require("node:os");
const { findBinary } = require("../binary.cjs");

/** @type {NodeJS.Signals[]} */
const SIGNALS = ["SIGINT", "SIGTERM", "SIGHUP"];
/** The exit status by which the command says that nothing was sent. */
const UNAVAILABLE = 3;

/** @param {unknown} error */
function fail(error) {
  console.error(`Error: ${error instanceof Error ? error.message : error}`);
  process.exit(UNAVAILABLE);
}

function launch() {
  const child = spawn(findBinary(), process.argv.slice(2), { stdio: "inherit" });
  for (const signal of SIGNALS) {
    // On Windows the console signals the child too, and `kill` would end it at once.
    process.on(signal, () => process.platform === "win32" || child.kill(signal));
  }
  child.on("error", fail);
  child.on("exit", (status, signal) => process.exit(signal ? 128 + constants.signals[signal] : (status ?? 1)));
}

try {
  launch();
} catch (error) {
  fail(error);
}
