// Shows requests and replies: as their exact bytes, or with their JSON laid out and its escapes undone.

import { link } from "./api.js";
import { h } from "./dom.js";
import { count } from "./format.js";

const KEPT_CHARACTERS = 20_000; // at each end of a text that is too long to show
const KEPT_CONTEXT = 600; // the same, between the differences of a pair
const DEEPEST_INDENT = 3;
const MAX_SIGNS = 2000;
// These would hide, or reorder what is around them.
const INVISIBLE = /([\0-\x08\x0b-\x1f\x7f-\x9f\u200b\u200e\u200f\u202a-\u202e\u2066-\u2069\ufeff])/;
const ESCAPES = { n: "\n", t: "\t", r: "\r", b: "\b", f: "\f" };

const decoder = new TextDecoder("utf-8", { ignoreBOM: true });

export function visible(text, kept = KEPT_CHARACTERS) {
  if (text.length > 3 * kept) {
    const gap = h("span.gap", `${count(text.length - 2 * kept, "character")} not shown`);
    return [visible(text.slice(0, kept), kept), gap, visible(text.slice(-kept), kept)];
  }
  const parts = text.split(INVISIBLE);
  const signed = parts.splice(0, 2 * MAX_SIGNS).map((part, index) => (index % 2 ? h("span.sign", code(part)) : part));
  return [signed, parts.map((part, index) => (index % 2 ? code(part) : part)).join("")];
}

const code = (character) => `U+${character.charCodeAt(0).toString(16).toUpperCase().padStart(4, "0")}`;

// Works on the text, a stretch at a time: parsing would round numbers and lose the spans' places.
function layOut() {
  let depth = 0;
  let isInString = false;
  const gap = (level) => (depth > DEEPEST_INDENT ? "" : `\n${"  ".repeat(level)}`);
  return (text) =>
    text.replace(/\\u[0-9a-f]{4}|\\.|["{}[\]]|[,:]\s*|\s+/gi, (token) => {
      if (token === '"') isInString = !isInString;
      if (token[0] === "\\") {
        return token.length > 2 ? String.fromCharCode(parseInt(token.slice(2), 16)) : (ESCAPES[token[1]] ?? token[1]);
      }
      if (isInString || token === '"') return token;
      if (token === "{" || token === "[") return token + gap(++depth);
      if (token === "}" || token === "]") {
        const closing = gap(depth - 1) + token;
        depth -= 1;
        return closing;
      }
      if (token[0] === ",") return `,${gap(depth) || " "}`;
      return token[0] === ":" ? ": " : "";
    });
}

function isJson(text) {
  try {
    return typeof JSON.parse(text) === "object";
  } catch {
    return false;
  }
}

// Spans are [name, start, end] in bytes, and are marked. With `isFolded`, long text between them is left out.
export function body(bytes, { isExact, spans = [], isFolded = false }) {
  const transform = !isExact && isJson(decoder.decode(bytes)) ? layOut() : (text) => text;
  const text = (start, end) => transform(decoder.decode(bytes.subarray(start, end)));
  const kept = isFolded ? KEPT_CONTEXT : KEPT_CHARACTERS;
  let position = 0;
  const marked = spans.map(([name, start, end]) => {
    const parts = [visible(text(position, start), kept), h("mark", { title: name }, visible(text(start, end)))];
    position = end;
    return parts;
  });
  return h("pre.body", { tabindex: 0 }, marked, visible(text(position), kept));
}

export function exactSwitch({ path, query }) {
  const choice = (text, exact) =>
    h("a", { href: link(path, { ...query, exact }), "aria-current": query.exact === exact && "true" }, text);
  return h("div.switch", choice("Readable", undefined), choice("Exact bytes", "1"));
}
