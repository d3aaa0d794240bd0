"use strict";
// The dialogue browser. Text from the scored files reaches the page only as text nodes.
const KINDS = ["Correct", "Wrong", "Missed", "Overshot"];
const PAGE = 20;
const byId = (id) => document.getElementById(id);
const systems = JSON.parse(byId("data").textContent);
const filters = ["system-filter", "rival-filter", "slot-filter", "kind-filter", "search"].map(byId);
const [systemFilter, rivalFilter, slotFilter, kindFilter, search] = filters;
const chosenSystem = () => systems[systemFilter.selectedIndex];
const chosenRival = () => systems.find(({ name }) => name === rivalFilter.value);
let found = [];

for (const { slots, dialogues } of systems) {
  for (const turn of dialogues.flatMap(({ turns }) => turns)) {
    turn[2] = turn[2].map(([slot, kind, gold, predicted, mistake]) => ({ slot: slots[slot], kind, gold, predicted, mistake }));
  }
}

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

function offer(filter, nothing, names) {
  const chosen = filter.value;
  filter.replaceChildren(new Option(nothing, ""), ...names.map((name) => new Option(name, name)));
  filter.value = names.includes(chosen) ? chosen : "";
}

function listChoices() {
  offer(rivalFilter, "-", chosenSystem().rivals.map(([name]) => name));
  offer(slotFilter, "any", [...new Set([...chosenSystem().slots, ...(chosenRival()?.slots ?? [])])]);
}

// Returns the dialogues that both systems have on this page and on which they differ, with differences for changes.
function differences(system, rival) {
  const theirs = new Map(rival.dialogues.map(({ id, turns }) => [id, turns]));
  const compare = ({ id, turns }) => {
    const states = [new Map(), new Map()];
    const compared = turns.map(([systemText, userText, changes], number) => {
      const [otherSystemText, otherUserText, otherChanges] = theirs.get(id)[number];
      [changes, otherChanges].forEach((own, side) => own.forEach((change) => states[side].set(change.slot, change)));
      const both = [...new Set([...changes, ...otherChanges].map(({ slot }) => slot))].map((slot) => {
        const [first, second] = states.map((state) => state.get(slot) ?? { slot, kind: 0, gold: null, predicted: null, mistake: 0 });
        return { ...first, rival: second };
      });
      return [systemText || otherSystemText, userText || otherUserText, both.filter(({ mistake, rival }) => mistake !== rival.mistake)];
    });
    return { id, turns: compared };
  };
  const shared = system.dialogues.filter(({ id }) => theirs.has(id));
  return shared.map(compare).filter(({ turns }) => turns.some((turn) => turn[2].length));
}

function wanted({ slot, kind }) {
  const slotFits = !slotFilter.value || slot === slotFilter.value;
  return slotFits && (!kindFilter.value || kindFilter.value === KINDS[kind] || (kindFilter.value === "mistake" && kind > 0));
}

function drawChange(change) {
  const value = (text) => element("span", text === null ? "unfilled" : "value", text ?? "none");
  const marked = ({ kind }, ...parts) => element("div", `change ${KINDS[kind]}`, element("span", "kind", KINDS[kind]), ...parts);
  const slot = [element("b", "slot", change.slot), ": "], gold = ["gold ", value(change.gold)];
  if (!change.rival) return marked(change, ...slot, ...(change.kind ? [...gold, ", predicted "] : []), value(change.predicted));
  const side = (own, { name }) => marked(own, `${name}: `, value(own.predicted));
  return element("div", "difference", ...slot, ...gold, side(change, chosenSystem()), side(change.rival, chosenRival()));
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
  const system = chosenSystem(), rival = chosenRival();
  const dialogues = rival ? differences(system, rival) : system.dialogues;
  const total = rival ? new Map(system.rivals).get(rival.name) : system.total;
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
  byId("count").textContent = rival
    ? `${count} differences in ${found.length} of ${dialogues.length} dialogues on which the two differ.${part}`
    : `${count} changes in ${found.length} of ${dialogues.length} dialogues.${part}`;
  byId("dialogues").replaceChildren();
  showMore();
  remember();
}

// A browser would put back the filters after Back without telling the page. So they have autocomplete="off", and the
// page keeps them in its entry of the history.
function remember() {
  history.replaceState(filters.map(({ value }) => value), "");
}

function choose(values) {
  systemFilter.selectedIndex = Math.max(0, systems.findIndex(({ name }) => name === values[0]));
  for (const [number, filter] of [...filters.entries()].slice(1)) {
    listChoices(); // A filter's choices depend on the filters before it.
    filter.value = values[number] ?? "";
  }
  refresh();
}

// The table of disagreements has a row for each system's `linked` dialogues, in order.
const links = systems.flatMap(({ name, linked }) => linked.map((id) => [name, "", "", "", id]));
document.querySelectorAll("#disagreements tbody td:nth-child(2)").forEach((cell, row) => {
  const link = element("button", "link", cell.textContent);
  link.addEventListener("click", () => {
    choose(links[row]);
    byId("browser").scrollIntoView();
  });
  cell.replaceChildren(link);
});

systemFilter.append(...systems.map(({ name }) => new Option(name, name)));
kindFilter.append(new Option("any", ""), new Option("any mistake", "mistake"), ...KINDS.map((kind) => new Option(kind, kind)));
for (const filter of [systemFilter, rivalFilter]) filter.addEventListener("input", listChoices);
for (const filter of filters) filter.addEventListener("input", refresh);
byId("more").addEventListener("click", showMore);
addEventListener("hashchange", remember);
choose((performance.getEntriesByType("navigation")[0]?.type === "back_forward" && history.state) || []);
