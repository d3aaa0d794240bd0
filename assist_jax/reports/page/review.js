"use strict";
const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const dialogues = new Map(data.dialogues), values = new Map(data.values);
const PREFIX = `assist-jax:${data.key}:`, LISTED = 60;
const decisions = new Map(), undone = [];
const nameOf = (suspect) => JSON.stringify([suspect.id, suspect.turn, suspect.slot]);
let shown = data.suspects, at = 0;

// Each decision is an entry of its own, so two tabs cannot overwrite each other's work.
function stored(action) {
  try {
    action(localStorage);
  } catch {
    $("problem").textContent = "This browser does not keep your decisions. Export them before you close the page.";
    $("problem").hidden = false;
  }
}

function load(storage, key) {
  if (!key?.startsWith(PREFIX)) return;
  const name = key.slice(PREFIX.length), text = storage.getItem(key);
  text === null ? decisions.delete(name) : decisions.set(name, JSON.parse(text));
}

function record(name, decision) {
  decision ? decisions.set(name, decision) : decisions.delete(name);
  stored((storage) => (decision ? storage.setItem(PREFIX + name, JSON.stringify(decision)) : storage.removeItem(PREFIX + name)));
}

function add(parent, tag, text = "", className = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text, className }));
}

function addValue(parent, value, className = "") {
  add(parent, "span", value ?? "empty", `value ${className} ${value == null ? "empty" : ""}`);
}

function addSpeech(parent, text, words, className) {
  const line = add(parent, "p", "", className);
  const escaped = words.filter(Boolean).map((word) => word.replace(/[.*+?^${}()|[\]\\]/g, "\\$&"));
  const parts = escaped.length ? text.split(new RegExp(`(?<![a-z0-9])(${escaped.join("|")})(?![a-z0-9])`, "i")) : [text];
  parts.forEach((part, index) => add(line, index % 2 ? "mark" : "span", part));
}

const outcome = (made) => ({ accept: made.suggestion, reject: made.label, edit: made.value })[made.decision];

function showList() {
  $("list").replaceChildren();
  const first = Math.max(0, at - LISTED);
  shown.slice(first, at + LISTED).forEach((suspect, offset) => {
    const item = add($("list"), "li"), verdict = decisions.get(nameOf(suspect))?.decision ?? "";
    add(item, "span", suspect.score.toFixed(2), "number");
    add(item, "span", `${suspect.slot}: ${suspect.label ?? "empty"} \u2192 ${suspect.suggestion ?? "empty"}`);
    add(item, "span", verdict, verdict);
    item.onclick = () => go(first + offset);
    if (first + offset === at) item.setAttribute("aria-current", "true");
  });
  $("list").querySelector("[aria-current]")?.scrollIntoView({ block: "nearest" });
}

function showDialogue(suspect, proposed) {
  $("turns").replaceChildren();
  let before = new Map(), inherits = false;
  dialogues.get(suspect.id).forEach(([system, user, pairs], turn) => {
    const row = add($("turns"), "div", "", turn === suspect.turn ? "turn here" : "turn"), state = new Map(pairs);
    add(row, "span", turn, "number");
    const speech = add(row, "div"), labels = add(row, "div"), label = state.get(suspect.slot) ?? null;
    if (system) addSpeech(speech, system, [suspect.label, suspect.suggestion], "system");
    addSpeech(speech, user, [suspect.label, suspect.suggestion], "user");
    inherits = turn === suspect.turn || (inherits && label === suspect.label && !decisions.has(nameOf({ ...suspect, turn })));
    const changes = inherits && proposed !== label;
    addValue(labels, label, changes ? "old" : "");
    if (changes) {
      labels.append(" \u2192 ");
      addValue(labels, proposed, "new");
    }
    for (const [slot, value] of state) {
      if (slot !== suspect.slot && before.get(slot) !== value) add(labels, "p", `${slot} = ${value}`, "others");
    }
    before = state;
  });
  $("turns").querySelector(".here").scrollIntoView({ block: "nearest" });
}

function show() {
  const suspect = shown[at];
  $("count").textContent = `${data.suspects.filter((s) => decisions.has(nameOf(s))).length} of ${data.suspects.length} reviewed`;
  $("nothing").hidden = Boolean(suspect);
  $("card").hidden = !suspect;
  showList();
  if (!suspect) return;
  const made = decisions.get(nameOf(suspect));
  $("title").textContent = `${suspect.id}, turn ${suspect.turn}: ${suspect.slot}`;
  $("claim").replaceChildren("Labelled ");
  addValue($("claim"), suspect.label, "old");
  $("claim").append(", suggested ");
  addValue($("claim"), suspect.suggestion, "new");
  $("claim").append(`, score ${suspect.score.toFixed(2)}. `);
  if (made) add($("claim"), "b", `${made.decision}ed: ${outcome(made) ?? "empty"}`, made.decision);
  showDialogue(suspect, made ? outcome(made) : suspect.suggestion);
}

function go(index) {
  at = Math.max(0, Math.min(index, shown.length - 1));
  $("value").blur();
  $("editor").hidden = true;
  show();
}

function decide(decision, more = {}) {
  const suspect = shown[at];
  if (!suspect) return;
  undone.push([suspect, decisions.get(nameOf(suspect))]);
  record(nameOf(suspect), { ...suspect, decision, ...more, format_version: data.version });
  go(at + 1);
}

const firstOpen = () => shown.findIndex((suspect) => !decisions.has(nameOf(suspect)));
const actions = {
  accept: () => decide("accept"),
  reject: () => decide("reject"),
  next: () => go(at + 1),
  previous: () => go(at - 1),
  edit() {
    if (!shown[at]) return;
    const made = decisions.get(nameOf(shown[at]));
    $("values").replaceChildren(...(values.get(shown[at].slot) ?? []).map((value) => new Option(value, value)));
    $("editor").hidden = false;
    $("value").value = (made ? outcome(made) : shown[at].suggestion) ?? "";
    $("value").focus();
    $("value").select();
  },
  undo() {
    const [suspect, earlier] = undone.pop() ?? [shown[at]];
    if (!suspect) return;
    record(nameOf(suspect), earlier);
    go(shown.includes(suspect) ? shown.indexOf(suspect) : at);
  },
  export() {
    const lines = [...decisions.values()].map((decision) => JSON.stringify(decision) + "\n");
    const href = URL.createObjectURL(new Blob(lines, { type: "application/jsonl" }));
    Object.assign(document.createElement("a"), { href, download: "decisions.jsonl" }).click();
  },
};
const KEYS = { a: "accept", r: "reject", e: "edit", u: "undo", x: "export", j: "next", k: "previous", arrowdown: "next", arrowup: "previous" };

for (const [name, action] of Object.entries(actions)) $(name).onclick = action;
document.onkeydown = (event) => {
  if (event.key === "Escape") go(at);
  const action = KEYS[event.key?.toLowerCase()];
  if (!action || event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, select")) return;
  event.preventDefault();
  actions[action]();
};
$("editor").onsubmit = (event) => {
  event.preventDefault();
  decide("edit", { value: $("value").value.trim() || null });
};

const filters = [["all suspects", () => true], ["those not reviewed", (suspect) => !decisions.has(nameOf(suspect))]];
const slots = [...new Set(data.suspects.map((suspect) => suspect.slot))].sort();
const groups = [
  ["Most worth cleaning next", data.worst.map((row) => [`${row.id} (${row.expected_errors} errors expected)`, (suspect) => suspect.id === row.id])],
  ["One slot", slots.map((slot) => [slot, (suspect) => suspect.slot === slot])],
];
$("filter").append(...filters.map(([title]) => new Option(title)));
for (const [label, entries] of groups) {
  Object.assign(add($("filter"), "optgroup"), { label }).append(...entries.map(([title]) => new Option(title)));
  filters.push(...entries);
}
$("filter").onchange = () => {
  shown = data.suspects.filter(filters[$("filter").selectedIndex][1]);
  go(firstOpen());
};
$("filter").onkeydown = (event) => ["Enter", "Escape"].includes(event.key) && $("filter").blur();
window.onstorage = (event) => {
  load(event.storageArea, event.key);
  show();
};
stored((storage) => Object.keys(storage).forEach((key) => load(storage, key)));
go(firstOpen());
