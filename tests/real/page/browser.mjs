// Launches headless Chromium, and reads and operates the page in it.

import assert from "node:assert/strict";

import puppeteer from "puppeteer-core";

import { waitUntil } from "./daemon.mjs";

export function launch() {
  const args = ["gpu", "quic", "background-networking", "component-update", "sync"].map((name) => `--disable-${name}`);
  // Chromium will not start as root with its sandbox on.
  if (process.getuid() === 0) args.push("--no-sandbox");
  return puppeteer.launch({
    executablePath: process.env.CHROMIUM,
    args,
    defaultViewport: { width: 1440, height: 900 },
  });
}

export const row = (name) => `#servers [data-server="${name}"]`;
export const card = (name) => `#attention [data-server="${name}"]`;
export const button = (label) => `#servers [aria-label="${label}"]`;

/** Opens the status page in a new tab. Its console errors and policy violations are added to `errors`. */
export async function openPage(browser, url, errors) {
  const page = await browser.newPage();
  page.on("console", (message) => message.type() === "error" && errors.push(message.text()));
  page.on("pageerror", (error) => errors.push(error.message));
  await page.evaluateOnNewDocument(() => {
    globalThis.document.addEventListener("securitypolicyviolation", (event) => {
      console.error(`CSP: ${event.violatedDirective}`);
    });
  });
  const response = await page.goto(`${url}/ui`);
  assert.match(response.headers()["content-security-policy"], /default-src 'none'/);
  await waitForText(page, "#daemon", /Live/);
  return page;
}

/** Clicks an element once it exists and is enabled. */
export async function click(page, selector) {
  await waitUntil(`${selector} is enabled`, () => page.$(`${selector}:not([aria-disabled="true"])`));
  await page.click(selector);
}

/** Returns the tags of the elements that are wider than their container, or that reach beyond the window. */
export function overflowingElements(page) {
  return page.$$eval("html, .panel, .card, .scroll, .items, .notice, h1, button, th, td", (elements) => {
    const width = globalThis.document.documentElement.clientWidth;
    return elements
      .filter((element) => element.scrollWidth > element.clientWidth || element.getBoundingClientRect().right > width)
      .map((element) => element.cloneNode().outerHTML);
  });
}

/** Waits until the first match of `selector` has visible text that matches `pattern`. */
export function waitForText(page, selector, pattern) {
  return waitUntil(`${selector} shows ${pattern}`, async () => {
    const text = await page.$eval(selector, (element) => (element.checkVisibility() ? element.innerText : ""));
    if (!pattern.test(text)) throw new Error(`The element shows: ${text}`);
    return true;
  });
}

/** Presses Tab until the control with this label has the focus. */
export async function tabTo(page, label) {
  for (let presses = 0; presses < 100; presses++) {
    await page.keyboard.press("Tab");
    if ((await focusedLabel(page)) === label) return;
  }
  throw new Error(`The keyboard never reached "${label}"`);
}

export const focusedLabel = (page) => page.evaluate(() => globalThis.document.activeElement.ariaLabel);
