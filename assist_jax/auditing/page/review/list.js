// The filters and the list. Only the rows in sight are in the document, however many there are.
const list = {
  rowHeight: 50,

  start() {
    const slots = [...new Set([...corpus.values.keys(), ...corpus.suspects.map(({ slot }) => slot)])].sort();
    $("slot-filter").append(...slots.map((slot) => new Option(slot, slot)));
    for (const name of ["show", "slot", "order"]) {
      $(`${name}-filter`).onchange = ({ target }) => {
        view.filter({ [name]: target.value }, true);
        if (target === controls.clickedMenu) focusDialogue();
      };
    }
    // All the letters of one search are a single step for the Back button.
    $("search").oninput = ({ target }) => view.filter({ search: target.value }, !view.filters.search || !target.value);
    $("search-all").onclick = () => view.filter({ show: "dialogues", slot: "" }, true);
    $("list").style.setProperty("--row", `${this.rowHeight}px`);
    $("list").onscroll = () => this.drawRows();
    $("list").onclick = ({ target }) => target.closest("li") && view.goToRow(target.closest("li").ariaPosInSet - 1);
    new ResizeObserver(() => this.drawRows()).observe($("list"));
  },

  draw() {
    const { filters } = view, box = $("list"), top = view.at * this.rowHeight;
    for (const name of ["show", "slot", "order"]) $(`${name}-filter`).value = filters[name];
    if ($("search").value !== filters.search) $("search").value = filters.search;
    $("order-filter").disabled = !["all", "open"].includes(filters.show);
    const noun = view.listsDialogues ? "dialogue" : filters.show === "decided" ? "decision" : "suspect";
    $("listed").textContent = counted(view.rows.length, noun);
    $("search-all").hidden = filters.show === "dialogues" || (!filters.search && view.rows.length > 0);
    $("decide-listed").hidden = noun !== "suspect" || !view.rows.some(store.isOpen);
    $("rows").style.height = `${view.rows.length * this.rowHeight}px`;
    const margin = Math.min(2 * this.rowHeight, (box.clientHeight - this.rowHeight) / 2);
    box.scrollTop = Math.min(top - margin, Math.max(box.scrollTop, top + this.rowHeight + margin - box.clientHeight));
    this.drawRows(true);
    this.drawProgress();
  },

  drawRows(hasChanged = false) {
    const first = Math.max(0, Math.floor($("list").scrollTop / this.rowHeight) - 5);
    const last = first + Math.ceil($("list").clientHeight / this.rowHeight) + 10;
    if (!hasChanged && this.drawn === `${first} ${last}`) return;
    this.drawn = `${first} ${last}`;
    $("rows").replaceChildren(...view.rows.slice(first, last).map((row, offset) => this.row(row, first + offset)));
  },

  row(row, index) {
    const node = el("li", row instanceof Dialogue ? this.dialogueRow(row) : this.cellRow(row));
    node.style.top = `${index * this.rowHeight}px`;
    const ariaSelected = String(row.key === view.rowKey);
    return set(node, { role: "option", ariaSelected, ariaPosInSet: index + 1, ariaSetSize: view.rows.length });
  },

  cellRow(cell) {
    const suspect = corpus.suspectAt.get(cell.key), made = store.get(cell.key), verdict = made && verdictOf(made);
    const outcome = verdict === "reject" ? ["stays ", valueTag(labels.valueAt(cell))] : change(cell.label, made ? made.value : suspect.suggestion);
    return [
      el("span.score", suspect?.score.toFixed(2)),
      el("span.what", el("b", cell.slot), el("span.where", ` ${cell.id}, turn ${cell.turn}`)),
      el("span.outcome", outcome),
      made && el(`span.badge.${verdict}`, { accept: "accepted", reject: "kept", edit: "edited" }[verdict]),
    ];
  },

  dialogueRow(dialogue) {
    const open = dialogue.suspects.filter(store.isOpen).length;
    return [
      el("span.score", dialogue.expected.toFixed(1)),
      el("span.what", el("b", dialogue.id)),
      el("span.outcome.hint", `${counted(dialogue.packed.length, "turn")}, ${dialogue.draft ? "unlabelled" : counted(open, "open suspect")}`),
      store.isChecked(dialogue) && el("span.badge.accept", "checked"),
    ];
  },

  drawProgress() {
    const total = corpus.suspects.length, decided = total - corpus.suspects.filter(store.isOpen).length;
    $("count").textContent = `${number(decided)} of ${counted(total, "suspect")} decided, ${counted(store.marks.size, "dialogue")} checked`;
    set($("progress"), { max: total || 1, value: decided });
  },
};
