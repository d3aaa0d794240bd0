// What the reviewer can do to the chosen cell and its dialogue.
const actions = {
  accept() {
    if (editor.isOpen) editor.save();
    else if (view.suspect) this.setValue(view.cell, view.suspect.suggestion);
  },

  reject() {
    if (view.suspect) this.decide(view.cell, labels.rejecting(view.cell));
  },

  setValue(cell, value, last) {
    this.decide(cell, labels.setting(cell, value, last));
  },

  // Deciding the chosen row's suspect goes to the next row, and deciding another goes to the next in its dialogue.
  decide(cell, change) {
    const isSuspect = view.suspect?.key === keyOf(cell);
    const value = labels.course(view.dialogue, cell.slot, this.decisionsAfter(cell.id, [change]))[cell.turn];
    view.choose(cell);
    this.take([change], `${cell.slot} ${value === labels.valueAt(cell) ? "stays" : "becomes"} ${words(value)} in ${cell.id}, turn ${cell.turn}`);
    if (isSuspect && view.rowKey === keyOf(cell)) return view.advance();
    view.goToCell((isSuspect && view.dialogue.suspects.find(store.isOpen)) || cell);
  },

  decisionsAfter(id, changes) {
    const after = new Map([...labels.shown(id).map((made) => [made.key, made]), ...changes]);
    return [...after.values()].filter((made) => made?.id === id);
  },

  // A dialogue was checked with its labels as they were shown, so changing one or dropping a decision unmarks it.
  take(changes, description) {
    const lapsed = [...Map.groupBy(changes, ([key]) => corpus.dialogues.get(JSON.parse(key)[0]))].filter(([dialogue, own]) => {
      if (!store.isChecked(dialogue)) return false;
      return own.some(([, entry]) => !entry) || !labels.areAlike(dialogue, store.of(dialogue.id), this.decisionsAfter(dialogue.id, own));
    });
    const note = lapsed.length ? `, so ${lapsed.map(([{ id }]) => id).join(", ")} must be checked again` : "";
    steps.take([...labels.withDrafts(changes), ...lapsed.map(([{ key }]) => [key, undefined])], description + note);
  },

  clear() {
    const { cell } = view;
    if (!store.get(keyOf(cell))) return;
    this.take([[keyOf(cell), undefined]], `${cell.slot} is undecided again in ${cell.id}, turn ${cell.turn}`);
    view.refresh();
  },

  check() {
    const { dialogue } = view, open = dialogue.suspects.filter(store.isOpen);
    if (store.isChecked(dialogue)) {
      steps.take([[dialogue.key, undefined]], `${dialogue.id} is no longer marked as checked`);
      return view.refresh();
    }
    const mark = () => {
      const changes = [...open.map((suspect) => labels.rejecting(suspect)), labels.marking(dialogue)];
      steps.take(labels.withDrafts(changes), `${dialogue.id} is checked`);
      view.advance();
    };
    if (!open.length) return mark();
    const lines = open.map(({ turn, slot, label, suggestion }) => el("li", `Turn ${turn}, ${slot}: `, change(label, suggestion)));
    modal.open(
      `This dialogue has ${counted(open.length, "open suspect")}`,
      [el("p", "A checked dialogue joins the clean set, so all its labels must be right as they are shown."), el("ul", lines)],
      [
        { text: "Reject them, and mark it as checked", key: "r", run: mark },
        { text: "Go to the first", run: () => view.goToCell(open[0]), primary: true },
      ],
    );
  },
};
