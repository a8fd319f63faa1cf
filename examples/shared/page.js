// What the examples have in common: a client, its state in the header, and a way to make elements.

import { Fanwire } from "fanwire";

/** The page's import map takes the client from the edge. */
const EDGE = new URL(import.meta.resolve("fanwire")).origin;

const STATE_LABELS = {
  idle: "Not connected",
  connecting: "Connecting",
  connected: "Live",
  reconnecting: "Reconnecting",
  closed: "Disconnected",
};

/** @param {string} [user] Public apps need none. */
export function connect(user) {
  const fanwire = new Fanwire(EDGE, { getToken: user ? () => fetchToken(user) : undefined });
  fanwire.on("state", ({ state, error }) => {
    const badge = find("#state");
    badge.dataset.state = state;
    badge.textContent = STATE_LABELS[state];
    badge.title = error instanceof Error ? error.message : "";
  });
  return fanwire;
}

/** @param {string} user A real backend would know this from its own session. */
async function fetchToken(user) {
  const headers = { "content-type": "application/json" };
  const reply = await fetch("/token", { method: "POST", headers, body: JSON.stringify({ user }) });
  if (!reply.ok) throw new Error(await reply.text());
  return reply.text();
}

/**
 * @param {string} selector
 * @returns {HTMLElement}
 */
export function find(selector) {
  const found = document.querySelector(selector);
  if (!found) throw new Error(`the page has no ${selector}`);
  return /** @type {HTMLElement} */ (found);
}

/** @typedef {Record<string, unknown>} Attributes */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {unknown[]} children Whatever is not a node becomes text, never markup.
 */
export function html(tag, attributes, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/**
 * @template {keyof SVGElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {unknown[]} children
 */
export function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * @template {Element} Made
 * @param {Made} element
 * @param {Attributes} attributes
 * @param {unknown[]} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, text(value));
  element.append(...children.map((child) => (child instanceof Node ? child : text(child))));
  return element;
}

/** @param {unknown} value From a payload, so it may be anything. */
export function text(value) {
  return typeof value === "string" ? value : (JSON.stringify(value) ?? "");
}

/**
 * Gives a function that has `draw` called once before the next frame, however often it is called.
 * @param {() => void} draw
 */
export function oncePerFrame(draw) {
  let frame = 0;
  return () => {
    frame ||= requestAnimationFrame(() => {
      frame = 0;
      draw();
    });
  };
}

/** @param {number} seconds */
export function minutesAndSeconds(seconds) {
  const whole = Math.round(seconds);
  return `${Math.floor(whole / 60)}:${String(whole % 60).padStart(2, "0")}`;
}
