// Payloads, character for character: JSON is coloured, but never parsed or laid out again.

import { h } from "./dom.js";
import { amount, counted } from "./format.js";

/** @import { Child } from "./dom.js" */
/** @import { Payload } from "./replies.js" */

const PREVIEW_CHARACTERS = 300;
/** Past this, an element for each token would slow the page. */
const MAX_COLOURED_CHARACTERS = 8000;
/** A string with any colon that makes it a key, or another scalar. A preview may end in a string. */
const JSON_TOKEN = /("(?:[^"\\]|\\.)*"?(?:\s*:)?|[\w.+-]+)/;

/**
 * The start of a payload, on one line.
 * @param {Payload} payload
 */
export function preview({ kind, text }) {
  const start = text.slice(0, PREVIEW_CHARACTERS);
  const label = kind === "binary" ? "base64" : text === "" && "empty";
  return h(
    "code",
    { class: "preview" },
    label && h("span", { class: "badge" }, label),
    ...colour(kind, start),
    start !== text && "…",
  );
}

/**
 * @param {string} title
 * @param {Payload} payload
 */
export function payloadBlock(title, { kind, text, size_bytes, cut }) {
  const form = { json: "JSON", text: "text", binary: "binary, as base64" }[kind];
  const size = cut ? `the start of ${amount(size_bytes)} bytes` : counted(size_bytes, "byte");
  return h(
    "figure",
    { class: "payload" },
    h("figcaption", {}, `${title} · ${form} · ${size}`),
    h("pre", {}, ...colour(kind, text)),
  );
}

/**
 * @param {Payload["kind"]} kind
 * @param {string} text
 * @returns {Child[]}
 */
function colour(kind, text) {
  if (kind !== "json" || text.length > MAX_COLOURED_CHARACTERS) return [text];
  return text.split(JSON_TOKEN).map((piece, index) => {
    if (index % 2 === 0) return piece;
    const role = piece.endsWith(":") ? "key" : piece.startsWith('"') ? "string" : "scalar";
    return h("span", { class: `json-${role}` }, piece);
  });
}
