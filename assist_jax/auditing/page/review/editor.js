// The form that gives any slot of the chosen turn a value.
const editor = {
  get isOpen() {
    return !$("editor").hidden;
  },
  get isDirty() {
    return this.isOpen && $("value").value !== this.offered;
  },
  get cell() {
    return { ...view.cell, slot: $("slot").value.trim() };
  },
  // The last turn that saving would set.
  get last() {
    const { turn, slot } = this.cell;
    return $("one-turn").checked ? turn : view.dialogue.lastWithLabel(turn, slot);
  },

  start() {
    const slots = new CandidateField($("slot"), () => this.slots(), () => this.focus("value"));
    new CandidateField($("value"), () => this.values(this.cell.slot), () => this.describe());
    $("slot").addEventListener("blur", () => this.isOpen && this.offer());
    $("slot").addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || event.isComposing) return;
      event.preventDefault();
      const isComplete = !slots.isTyped || slots.active >= 0 || this.slots().includes(this.cell.slot);
      slots.pick((!isComplete && slots.shown[0]) || this.cell.slot);
    });
    $("one-turn").onchange = () => this.describe();
    $("cancel").onclick = () => this.cancel();
    $("editor").onsubmit = (event) => {
      event.preventDefault();
      this.save();
    };
  },

  // Returns the slots, with those of this dialogue first.
  slots() {
    return [...new Set([...labels.slotsOf(view.dialogue), ...corpus.values.keys(), ...store.cells().map(({ slot }) => slot)])];
  },

  // Returns a slot's values, with those that this dialogue spells out first.
  values(slot) {
    const decided = store.cells().filter((made) => made.slot === slot).map(({ value }) => value);
    const suggested = corpus.suspectAt.get(keyOf({ ...view.cell, slot }))?.suggestion;
    const all = [...new Set([suggested, ...(corpus.values.get(slot) ?? []), ...decided, "dontcare"])].filter(Boolean);
    const isSaid = (value) => view.dialogue.text.includes(value.toLowerCase());
    return [...new Set([...all.filter(isSaid), ...all])];
  },

  open(field = "value") {
    if (!this.isDirty) {
      $("editor").hidden = false;
      $("slot").value = field === "slot" ? "" : (view.cell.slot ?? "");
      $("value").value = this.offered = "";
      this.offeredSlot = null;
      this.offer();
      view.refresh();
    }
    this.focus(this.cell.slot ? field : "slot");
  },

  // Fills in the slot's value or its suggestion, unless the reviewer has typed one.
  offer() {
    const suspect = corpus.suspectAt.get(keyOf(this.cell));
    const value = suspect && store.isOpen(suspect) ? suspect.suggestion : labels.valueAt(this.cell);
    if (!this.isDirty) $("value").value = this.offered = value ?? "";
    // The box shows whether the slot's decision is held to one turn.
    const { turn, slot } = this.cell, isHeld = store.get(keyOf(this.cell))?.last === turn && view.dialogue.lastWithLabel(turn, slot) > turn;
    if (slot !== this.offeredSlot) $("one-turn").checked = isHeld;
    this.offeredSlot = slot;
    this.describe();
  },

  describe() {
    const turns = labels.reach({ ...this.cell, last: this.last });
    $("reach").textContent = this.cell.slot ? `Saving sets ${turnsInWords(turns)}.` : "";
  },

  focus(field) {
    $(field).focus();
    $(field).select();
  },

  close() {
    if (!this.isOpen) return;
    $("editor").hidden = true;
    focusDialogue();
  },

  cancel() {
    this.close();
    question.draw();
  },

  // Tells whether an unsaved edit stands in the way of going elsewhere, and if so says so.
  objects() {
    if (!this.isDirty) return false;
    say("Your edit is not saved yet. Enter saves it, and Esc drops it.");
    $("value").focus();
    return true;
  },

  // `confirmed` lists the fields whose text the reviewer has confirmed as new.
  save(confirmed = []) {
    const { cell } = this, value = canonical($("value").value);
    if (!cell.slot) return this.focus("slot");
    if (!confirmed.includes("slot") && !this.slots().includes(cell.slot)) {
      return this.confirm("slot", `This corpus has no slot \u201c${cell.slot}\u201d`, this.slots(), confirmed);
    }
    if (!confirmed.length && value !== null && !this.values(cell.slot).includes(value)) {
      return this.confirm("value", `${cell.slot} has no value \u201c${value}\u201d`, this.values(cell.slot), confirmed);
    }
    this.close();
    actions.setValue(cell, value, this.last);
  },

  // Adding the new name is never the choice that Enter makes.
  confirm(field, title, names, confirmed) {
    const near = candidatesFor($(field).value, names).slice(0, 3);
    const isWord = near.length > 0 && !/\d/.test($(field).value); // 10:35 is no misspelling of 10:30.
    const use = (name) => () => {
      $(field).value = name;
      this.save(confirmed);
    };
    modal.open(title, [el("p", `Check the spelling. A new ${field} becomes part of the corrected corpus, and trackers will learn it.`)], [
      ...near.map((name, index) => ({ text: `Use \u201c${name}\u201d`, run: use(name), primary: isWord && !index })),
      { text: `Add the new ${field}`, key: "n", run: () => this.save([...confirmed, field]) },
      { text: "Go back", run: () => $(field).focus(), primary: !isWord },
    ]);
  },
};
