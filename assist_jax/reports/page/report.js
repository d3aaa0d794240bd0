"use strict";
// The dialogue browser. Text from the scored files reaches the page only as text nodes.
const KINDS = ["Correct", "Wrong", "Missed", "Overshot"];
const PAGE = 20;
const byId = (id) => document.getElementById(id);
const systems = JSON.parse(byId("data").textContent);
const [systemFilter, slotFilter, kindFilter, search] = ["system-filter", "slot-filter", "kind-filter", "search"].map(byId);
const chosenSystem = () => systems[systemFilter.selectedIndex];
let found = [];

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

function listSlots() {
  const chosen = slotFilter.value;
  slotFilter.replaceChildren(new Option("any", ""), ...chosenSystem().slots.map((slot) => new Option(slot, slot)));
  slotFilter.value = chosenSystem().slots.includes(chosen) ? chosen : "";
}

function wanted([slot, kind]) {
  const slotFits = !slotFilter.value || chosenSystem().slots[slot] === slotFilter.value;
  return slotFits && (!kindFilter.value || kindFilter.value === KINDS[kind] || (kindFilter.value === "mistake" && kind > 0));
}

function drawChange([slot, kind, gold, predicted]) {
  const value = (text) => element("span", text === null ? "unfilled" : "value", text ?? "none");
  const values = kind === 0 ? [value(predicted)] : ["gold ", value(gold), ", predicted ", value(predicted)];
  const name = element("b", "slot", chosenSystem().slots[slot]);
  return element("div", `change ${KINDS[kind]}`, element("span", "kind", KINDS[kind]), name, ": ", ...values);
}

function drawDialogue({ id, turns }) {
  const line = (speaker, text) => (text ? [element("p", speaker.toLowerCase(), element("b", "", `${speaker}: `), text)] : []);
  const drawn = turns.map(([system, user, changes], number) =>
    element(
      "div",
      "turn",
      element("span", "", String(number)),
      element("div", "", ...line("System", system), ...line("User", user)),
      element("div", "", ...changes.filter(wanted).map(drawChange)),
    ),
  );
  const silent = turns.every(([system, user]) => !system && !user);
  return element("article", silent ? "dialogue silent" : "dialogue", element("h3", "", id), ...drawn);
}

function showMore() {
  const list = byId("dialogues");
  list.append(...found.slice(list.children.length, list.children.length + PAGE).map(drawDialogue));
  byId("more").hidden = list.children.length >= found.length;
}

function refresh() {
  const { dialogues, total } = chosenSystem();
  const words = search.value.trim().toLowerCase();
  const holds = (text) => text.toLowerCase().includes(words);
  const named = dialogues.filter(({ id }) => id === search.value);
  const matching = named.length
    ? named
    : dialogues.filter(({ id, turns }) => holds(id) || turns.some(([system, user]) => holds(system) || holds(user)));
  const changes = ({ turns }) => turns.reduce((sum, turn) => sum + turn[2].filter(wanted).length, 0);
  found = slotFilter.value || kindFilter.value ? matching.filter(changes) : matching;
  const part = dialogues.length < total ? ` This page holds ${dialogues.length} of ${total}; --report_dialogues sets that.` : "";
  const count = found.reduce((sum, dialogue) => sum + changes(dialogue), 0);
  byId("count").textContent = `${count} changes in ${found.length} of ${dialogues.length} dialogues.${part}`;
  byId("dialogues").replaceChildren();
  showMore();
}

// The table of disagreements has a row for each system's `linked` dialogues, in order.
const links = systems.flatMap(({ linked }, system) => linked.map((id) => [system, id]));
document.querySelectorAll("#disagreements tbody td:nth-child(2)").forEach((cell, row) => {
  const link = element("button", "link", cell.textContent);
  link.addEventListener("click", () => {
    [systemFilter.selectedIndex, search.value] = links[row];
    slotFilter.value = kindFilter.value = "";
    listSlots();
    refresh();
    byId("browser").scrollIntoView();
  });
  cell.replaceChildren(link);
});

systemFilter.append(...systems.map(({ name }) => new Option(name, name)));
kindFilter.append(new Option("any", ""), new Option("any mistake", "mistake"), ...KINDS.map((kind) => new Option(kind, kind)));
systemFilter.addEventListener("input", listSlots);
for (const filter of [systemFilter, slotFilter, kindFilter, search]) filter.addEventListener("input", refresh);
byId("more").addEventListener("click", showMore);
listSlots();
refresh();
