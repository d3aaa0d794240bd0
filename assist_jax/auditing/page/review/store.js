// The review's decisions, and their copy in the browser's storage.
//
// A cell's key holds the decision that begins there: {id, turn, slot, label, value, last, text}. It gives the slot
// `value` from `turn` to `last`. A rejection has null as its `last`, because it changes no label. A dialogue's key holds
// {id, fingerprint, text} once the dialogue is checked, and the keys of serials.js hold what that file says. Each is
// stored as an entry of its own, so two tabs cannot overwrite each other's work.
const store = {
  prefix: `assist-jax:${data.key}:`,
  decisions: new Map(),
  marks: new Map(),
  serials: new Map(),
  // For each dialogue's id, its part of `decisions`.
  byDialogue: new Map(),
  failed: false,

  get: (key) => store.decisions.get(key) ?? store.marks.get(key) ?? store.serials.get(key),
  isOpen: (suspect) => !store.decisions.has(suspect.key),
  isChecked: (dialogue) => store.marks.has(dialogue.key),
  // Every decision, in the order in which they were made.
  cells: () => [...store.decisions.values()],
  of: (id) => [...(store.byDialogue.get(id)?.values() ?? [])],

  // Applies a list of [key, entry], in which no entry removes one. Returns the list that takes the change back.
  change(changes) {
    const inverse = changes.map(([key]) => [key, this.get(key)]).reverse();
    for (const [key, entry] of changes) {
      const text = entry && JSON.stringify(entry.slot ? [entry.label, entry.value, entry.last, entry.text] : entry);
      this.take(key, text);
      this.withStorage((storage) => (text ? storage.setItem(this.prefix + key, text) : storage.removeItem(this.prefix + key)));
    }
    return inverse;
  },

  take(key, text) {
    const name = JSON.parse(key), stored = text && JSON.parse(text);
    const put = (map, entry) => (entry ? map.set(key, entry) : map.delete(key));
    if (!Array.isArray(name)) return put(this.serials, stored);
    if (name.length === 1) return put(this.marks, stored);
    const [id, turn, slot] = name, [label, value, last, digest] = stored || [];
    const decision = stored && { key, id, turn, slot, label, value, last, text: digest };
    if (!this.byDialogue.has(id)) this.byDialogue.set(id, new Map());
    for (const map of [this.decisions, this.byDialogue.get(id)]) put(map, decision);
  },

  load(name, text) {
    if (name.startsWith(this.prefix)) unlessDamaged(() => this.take(name.slice(this.prefix.length), text));
  },

  loadAll() {
    for (const map of [this.decisions, this.marks, this.serials, this.byDialogue]) map.clear();
    this.withStorage((storage) => Object.keys(storage).sort().forEach((name) => this.load(name, storage.getItem(name))));
  },

  // Returns what the pages of versions 1 and 2 stored for these labels, as a map from its name to a line of their export.
  olderLines() {
    const prefix = `assist-jax:${data.olderKey}:`, lines = new Map();
    const read = (name, stored) => {
      const [id, turn, slot] = JSON.parse(name.slice(prefix.length));
      if (stored === true) return { id, decision: "checked" };
      const [label, value] = Array.isArray(stored) ? stored : [stored.label, valueOfLine(stored)];
      return { id, turn, slot, label, ...(value === label ? { decision: "reject" } : { decision: "edit", value, new: true }) };
    };
    this.withStorage((storage) => {
      for (const name of Object.keys(storage).filter((name) => name.startsWith(prefix)).sort()) {
        unlessDamaged(() => lines.set(name, read(name, JSON.parse(storage.getItem(name)))));
      }
    });
    return lines;
  },

  withStorage(action) {
    try {
      action(localStorage);
    } catch {
      this.failed = true;
      warn("This browser does not keep your decisions, or its storage is full. Export them before you close the page.");
    }
  },
};

function unlessDamaged(read) {
  try {
    read();
  } catch {
    warn("One of the decisions in this browser's storage is damaged, and was left out.");
  }
}

function valueOfLine(line) {
  return canonical({ accept: line.suggestion, reject: line.label, edit: line.value }[line.decision]);
}

// Says whether a decision keeps its label, takes the suggestion, or gives another value.
function verdictOf(decision) {
  if (decision.value === decision.label) return "reject";
  return corpus.suspectAt.get(keyOf(decision))?.suggestion === decision.value ? "accept" : "edit";
}

function warn(text) {
  set($("problem"), { textContent: text, hidden: false });
}
