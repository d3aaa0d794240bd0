// What the reviewer can do to the chosen cell and its dialogue.
const actions = {
  accept() {
    if (editor.isOpen) editor.save();
    else if (view.suspect) this.setValue(view.cell, view.suspect.suggestion);
  },

  reject() {
    if (view.suspect) this.setValue(view.cell, labels.valueAt(view.cell));
  },

  // Deciding the chosen row's suspect goes to the next row, and deciding another goes to the next in its dialogue.
  setValue(cell, value, moreChanges = []) {
    const isSuspect = view.suspect?.key === keyOf(cell), isKept = value === labels.valueAt(cell);
    const description = `${cell.slot} ${isKept ? "stays" : "becomes"} ${words(value)} in ${cell.id}, turn ${cell.turn}`;
    view.choose(cell);
    steps.take([labels.setting(cell, value), ...moreChanges], description);
    if (isSuspect && view.rowKey === keyOf(cell)) return view.advance();
    view.goToCell((isSuspect && view.dialogue.suspects.find(store.isOpen)) || cell);
  },

  clear() {
    const { cell } = view;
    if (!store.get(keyOf(cell))) return;
    steps.take([[keyOf(cell), undefined]], `${cell.slot} is undecided again in ${cell.id}, turn ${cell.turn}`);
    view.refresh();
  },

  check() {
    const { dialogue } = view, open = dialogue.suspects.filter(store.isOpen);
    if (corpus.checkedEarlier.has(dialogue.id)) return say("An earlier review has checked this dialogue.");
    if (store.isChecked(dialogue)) {
      steps.take([[dialogue.key, undefined]], `${dialogue.id} is no longer marked as checked`);
      return view.refresh();
    }
    const mark = () => {
      steps.take([...open.map((suspect) => labels.keeping(suspect)), [dialogue.key, true]], `${dialogue.id} is checked`);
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
