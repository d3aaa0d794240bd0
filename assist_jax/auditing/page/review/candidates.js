// The candidates that a text field offers while the reviewer types.

// Counts the letters to add, drop, change or swap to turn one text into the other.
function editDistance(a, b) {
  const table = [Array.from({ length: b.length + 1 }, (_, j) => j)];
  for (let i = 1; i <= a.length; i++) {
    const row = (table[i] = [i]);
    for (let j = 1; j <= b.length; j++) {
      row[j] = Math.min(row[j - 1] + 1, table[i - 1][j] + 1, table[i - 1][j - 1] + (a[i - 1] !== b[j - 1]));
      if (i > 1 && j > 1 && a[i - 1] === b[j - 2] && a[i - 2] === b[j - 1]) row[j] = Math.min(row[j], table[i - 2][j - 2] + 1);
    }
  }
  return table[a.length][b.length];
}

// Returns the names that begin with the text, then those that hold all its words, then near spellings of it.
function candidatesFor(typed, names) {
  const text = typed.trim().toLowerCase(), parts = text.split(/\s+/), slack = Math.min(2, Math.floor(text.length / 3));
  const rank = (name) => {
    if (name.startsWith(text)) return name === text ? 0 : 1;
    if (parts.every((part) => name.includes(part))) return 2;
    const distance = Math.abs(name.length - text.length) > slack ? Infinity : editDistance(text, name);
    return distance > slack ? Infinity : 2 + distance;
  };
  const ranked = names.map((name) => [rank(name.toLowerCase()), name]).filter(([place]) => place < Infinity);
  return ranked.sort((a, b) => a[0] - b[0]).map(([, name]) => name);
}

class CandidateField {
  // `names` returns all candidates, and `onPick` is called once one has been put into the field.
  constructor(input, names, onPick) {
    set(this, { input, names, onPick, menu: $(`${input.id}-candidates`), shown: [], active: -1 });
    input.addEventListener("focus", () => this.offer(""));
    input.addEventListener("input", () => this.offer(input.value));
    input.addEventListener("blur", () => this.menu.replaceChildren());
    input.addEventListener("keydown", (event) => this.onKey(event));
    this.menu.onmousedown = (event) => event.preventDefault(); // The field keeps the focus.
  }

  offer(typed) {
    set(this, { shown: candidatesFor(typed, this.names()).slice(0, 50), active: -1, isTyped: Boolean(typed) });
    this.draw();
  }

  draw() {
    const options = this.shown.map((name, index) =>
      set(el("li", name), { role: "option", ariaSelected: String(index === this.active), onclick: () => this.pick(name) }),
    );
    this.menu.replaceChildren(...options);
    this.input.ariaExpanded = String(options.length > 0);
    this.input.ariaActiveDescendantElement = options[this.active] ?? null;
    options[this.active]?.scrollIntoView({ block: "nearest", inline: "nearest" });
  }

  pick(name) {
    this.input.value = name;
    this.offer(name);
    this.onPick();
  }

  // The arrows put a candidate into the field, and Tab completes what was typed, so the field shows what is saved.
  onKey(event) {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    const completes = event.key === "Tab" && !event.shiftKey && this.isTyped && this.active < 0 && this.shown[0] !== this.input.value;
    if (!this.shown.length || !(step || completes) || event.isComposing) return;
    event.preventDefault();
    this.active = Math.max(0, Math.min(this.active + (step ?? 1), this.shown.length - 1));
    this.input.value = this.shown[this.active];
    this.draw();
  }
}
