// The review's decisions, and their copy in the browser's storage.
//
// A cell's key holds {label, value}, and a dialogue's key holds true once the dialogue is checked. Each is stored as an
// entry of its own, so two tabs cannot overwrite each other's work.
const store = {
  prefix: `assist-jax:${data.key}:`,
  entries: new Map(),
  failed: false,

  get: (key) => store.entries.get(key),
  isOpen: (suspect) => !store.entries.has(suspect.key),
  isChecked: (dialogue) => store.entries.has(dialogue.key) || corpus.checkedEarlier.has(dialogue.id),

  // Returns every decision on a cell, in the order in which they were made.
  cells() {
    return [...this.entries].filter(([, entry]) => entry !== true).map(([key, entry]) => ({ ...entry, key }));
  },

  checkedIds() {
    return [...this.entries].filter(([, entry]) => entry === true).map(([key]) => JSON.parse(key)[0]);
  },

  // Applies a list of [key, entry], in which no entry removes one. Returns the list that takes the change back.
  change(changes) {
    const inverse = changes.map(([key]) => [key, this.get(key)]).reverse();
    for (const [key, entry] of changes) {
      const text = entry && JSON.stringify(entry === true || [entry.label, entry.value]);
      this.take(key, text);
      this.withStorage((storage) => (text ? storage.setItem(this.prefix + key, text) : storage.removeItem(this.prefix + key)));
    }
    return inverse;
  },

  take(key, text) {
    if (!text) return void this.entries.delete(key);
    const [id, turn, slot] = JSON.parse(key), stored = JSON.parse(text);
    if (stored === true) return void this.entries.set(key, true);
    // The first release stored the whole line that it exported.
    const [label, value] = Array.isArray(stored) ? stored : [stored.label, valueOfLine(stored)];
    this.entries.set(key, { id, turn, slot, label, value });
  },

  load(name, text) {
    try {
      if (name.startsWith(this.prefix)) this.take(name.slice(this.prefix.length), text);
    } catch {
      warn("One of the decisions in this browser's storage is damaged, and was left out.");
    }
  },

  loadAll() {
    this.entries.clear();
    this.withStorage((storage) => Object.keys(storage).sort().forEach((name) => this.load(name, storage.getItem(name))));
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

function valueOfLine(line) {
  return canonical({ accept: line.suggestion, reject: line.label, edit: line.value }[line.decision]);
}

// Returns the name that a decisions file has for a decision.
function verdictOf(decision) {
  if (decision.value === decision.label) return "reject";
  return corpus.suspectAt.get(keyOf(decision))?.suggestion === decision.value ? "accept" : "edit";
}

function warn(text) {
  set($("problem"), { textContent: text, hidden: false });
}
