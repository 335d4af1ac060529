// Puts the binary in the launcher's place, so that the command starts no Node.
//
// This is a preinstall script, because npm then has unpacked every package but has not yet linked the command. On
// Windows that link is a script, which runs its target with Node only if the target starts with `#!`.
/* global __dirname */
"use strict";

const fs = require("node:fs");
const path = require("node:path");
const { findBinary } = require("./binary.cjs");

function replaceLauncher() {
  const launcher = path.join(__dirname, "bin", "mcp-on-demand.exe");
  const binary = findBinary();
  const replacement = `${launcher}.${process.pid}`;
  if (process.platform === "win32") {
    fs.copyFileSync(binary, replacement);
  } else {
    fs.symlinkSync(path.relative(path.dirname(launcher), binary), replacement);
  }
  fs.renameSync(replacement, launcher);
}

// Other package managers may have decided already to run the command with Node, or share its file between projects.
if (process.env.npm_config_user_agent?.startsWith("npm/")) {
  try {
    replaceLauncher();
  } catch (error) {
    console.warn(`mcp-on-demand will start through Node. ${error}`);
  }
}
