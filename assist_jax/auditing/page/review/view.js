// Where the reviewer is: the filters, the chosen row and the chosen cell. The browser's history keeps all three.
const view = {
  filters: { show: data.drafts.length && !data.suspects.length ? "unchecked" : "all", slot: "", order: "score", search: "" },
  rows: [],
  // The chosen row's key, and its index or the place that it had if it has left the list.
  rowKey: null,
  at: 0,
  // The reviewer can move through the row's dialogue without losing the row. A cell with no slot stands for a turn.
  cell: null,
  wholeStates: false,

  get dialogue() {
    return corpus.dialogues.get(this.cell?.id);
  },
  get suspect() {
    return this.cell ? corpus.suspectAt.get(keyOf(this.cell)) : undefined;
  },
  get listsDialogues() {
    return ["dialogues", "unchecked", "checked"].includes(this.filters.show);
  },
  get isRowListed() {
    return this.rows[this.at]?.key === this.rowKey;
  },

  snapshot() {
    return { filters: { ...this.filters }, cell: this.cell, rowKey: this.rowKey, at: this.at, key: data.key };
  },

  // Goes to a snapshot. One from the browser's history may be of an earlier page at the same address.
  restore(state) {
    if (state?.key !== data.key) return this.filter({});
    if (!corpus.dialogues.has(state.cell?.id)) return this.filter(state.filters);
    set(this, { filters: { ...state.filters }, rowKey: state.rowKey, at: state.at });
    if (!editor.isDirty) this.choose(state.cell);
    this.refresh();
  },

  // Changes some filters, and goes to the first row that still needs work.
  filter(changes, isNewStep = false) {
    if (isNewStep) {
      this.remember();
      history.pushState(null, "");
    }
    this.rows = rows.matching(set(this.filters, changes));
    this.at = this.filters.search ? 0 : Math.max(0, this.rows.findIndex(this.needsWork));
    if (!editor.isDirty) this.chooseRow(this.rows[this.at]);
    this.refresh();
  },

  needsWork: (row) => (row instanceof Dialogue ? !store.isChecked(row) : store.isOpen(row)),

  chooseRow(row) {
    this.rowKey = row?.key;
    this.choose(row instanceof Dialogue ? (row.suspects.find(store.isOpen) ?? { id: row.id, turn: 0, slot: null }) : row);
  },

  choose(cell) {
    editor.close();
    this.cell = cell ? { id: cell.id, turn: cell.turn, slot: cell.slot } : null;
  },

  goToCell(cell) {
    if (editor.objects()) return;
    this.choose(cell);
    this.refresh();
  },

  goToRow(index) {
    if (editor.objects() || !this.rows.length) return;
    this.at = Math.max(0, Math.min(index, this.rows.length - 1));
    this.chooseRow(this.rows[this.at]);
    this.refresh();
  },

  // If the chosen row has left the list, the next one has taken its place.
  step(by) {
    this.goToRow(this.at + (by > 0 && !this.isRowListed ? 0 : by));
  },

  // After a decision, goes on to the next row that needs work, and from the end of the list to the first such.
  advance() {
    const next = [...this.rows.slice(this.at), ...this.rows.slice(0, this.at)].find(this.needsWork);
    if (next) this.chooseRow(next);
    this.refresh();
  },

  // Draws everything again from the filters and the decisions.
  refresh() {
    this.rows = rows.matching(this.filters);
    const index = this.rows.findIndex((row) => row.key === this.rowKey);
    this.at = index >= 0 ? index : Math.max(0, Math.min(this.at, this.rows.length - 1));
    list.draw();
    question.draw();
    turns.draw();
    clearTimeout(this.timer);
    this.timer = setTimeout(() => this.remember(), 200); // Browsers limit how often the history may be written.
  },

  remember() {
    history.replaceState(this.snapshot(), "");
  },
};
