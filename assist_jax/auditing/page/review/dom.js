// Small helpers for building the page. Text from a corpus reaches it only as text nodes.
const $ = (id) => document.getElementById(id);

// Builds an element from a name such as "span.value.old". Children that are false or null are left out.
function el(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const node = document.createElement(tag);
  node.className = classes.join(" ");
  node.append(...children.flat().filter((child) => child !== false && child != null));
  return node;
}

const set = Object.assign;
const button = (name, content, onclick) => set(el(`button${name}`, content), { type: "button", onclick });
const number = (count) => count.toLocaleString("en");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const words = (value) => value ?? "empty";
const valueTag = (value, kind = "") => el(`span.value${kind}${value === null ? ".empty" : ""}`, words(value));
const change = (before, after) => [valueTag(before, ".old"), " \u2192 ", valueTag(after, ".new")];
const turnsFrom = (first, last) => Array.from({ length: last - first + 1 }, (_, index) => first + index);

// Returns the first and the last of each unbroken run in a rising list of turns.
function runsOf(turns) {
  const lasts = turns.filter((turn) => !turns.includes(turn + 1));
  return turns.filter((turn) => !turns.includes(turn - 1)).map((first, index) => [first, lasts[index]]);
}

function turnsInWords(turns) {
  const runs = runsOf(turns).map(([first, last]) => (first === last ? first : `${first} to ${last}`));
  return `${turns.length === 1 ? "turn" : "turns"} ${runs.join(" and ")}`;
}

// Returns a text with each of `phrases` marked wherever it stands as a whole word.
function marked(text, phrases) {
  const escaped = phrases.filter(Boolean).map((phrase) => phrase.replace(/[.*+?^$()|[\]{}\\]/g, "\\$&"));
  if (!escaped.length) return [text];
  const pattern = escaped.sort((a, b) => b.length - a.length).join("|");
  const parts = text.split(new RegExp(`(?<![a-z0-9])(${pattern})(?![a-z0-9])`, "i"));
  return parts.map((part, index) => (index % 2 ? el("mark", part) : part));
}

function speech({ system, user }, phrases) {
  const line = (speaker, text) => el(`p.${speaker.toLowerCase()}`, el("span.speaker", speaker), el("span", marked(text, phrases)));
  return el("div.speech", Boolean(system) && line("System", system), line("User", user));
}

// Tells the reviewer what has just happened.
function say(text) {
  $("status").textContent = text;
}

function focusDialogue() {
  $("turns").focus({ preventScroll: true });
}
