// Finds the binary in the package for this platform.
"use strict";

const fs = require("node:fs");
const path = require("node:path");

/** @param {string} file */
function readJson(file) {
  return JSON.parse(fs.readFileSync(file, "utf8"));
}

/** Returns the binary's path, or throws an error that tells the user what to do. */
exports.findBinary = function findBinary() {
  const manifest = readJson(require.resolve("./package.json"));
  const platform = `${process.platform}-${process.arch}`;
  const name = `${manifest.name}-${platform}`;
  if (!(name in manifest.optionalDependencies)) {
    throw new Error(`${manifest.name} has no binary for ${platform}. Build it from source with cargo.`);
  }
  let found;
  try {
    found = require.resolve(`${name}/package.json`);
  } catch (cause) {
    throw new Error(
      `The package ${name}, which holds the binary, is missing. Install ${manifest.name} again without ` +
        "--omit=optional. On Linux without glibc, such as Alpine, build it from source with cargo.",
      { cause },
    );
  }
  const { version, bin } = readJson(found);
  if (version !== manifest.version) {
    throw new Error(`${name} is version ${version}, not ${manifest.version}. Install ${manifest.name} again.`);
  }
  return path.join(path.dirname(found), bin["mcp-on-demand"]);
};
