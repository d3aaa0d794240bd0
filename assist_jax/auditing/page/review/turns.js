// The dialogue, with the labels that will be written. Each turn lists the slots that change there, those that a fix
// alters, and the chosen slot; the others carry over.
const turns = {
  // The cells that the left and right keys step through.
  stops: [],

  draw() {
    const { cell, dialogue, suspect } = view, box = $("turns");
    this.stops = [];
    if (!cell) return box.replaceChildren();
    const courses = labels.slotsOf(dialogue).map((slot) => [slot, labels.course(dialogue, slot)]);
    const chosen = cell.slot === null ? [] : [dialogue.label(cell.turn, cell.slot), labels.valueAt(cell), suspect?.suggestion];
    const phrases = [...chosen, ...rows.termsOf(view.filters.search)];
    const reached = cell.slot === null ? [] : labels.reach(store.get(keyOf(cell)) ?? labels.decision(cell, null));
    const scrolled = this.id === cell.id ? box.scrollTop : 0;
    const drawn = dialogue.turns.map((said, turn) => {
      const listed = courses.flatMap(([slot, course]) => this.label({ id: cell.id, turn, slot }, course));
      const add = this.stop({ id: cell.id, turn, slot: null }, ".add", "+ slot");
      const kind = turn === cell.turn ? ".here" : reached.includes(turn) ? ".reached" : "";
      return el(`div.turn${kind}`, el("span.number", turn), speech(said, phrases), el("div.labels", listed, add));
    });
    box.replaceChildren(...drawn);
    this.id = cell.id;
    box.scrollTop = scrolled;
    this.reveal(drawn[cell.turn]);
  },

  // Scrolls a turn that is out of sight to the middle, where the turns that led to it can be read too.
  reveal(node) {
    const inner = node.getBoundingClientRect(), outer = $("turns").getBoundingClientRect();
    const above = Math.max(0, (outer.height - inner.height) / 2);
    if (inner.top < outer.top || inner.bottom > outer.bottom) $("turns").scrollTop += inner.top - outer.top - above;
  },

  label(cell, course) {
    const { turn, slot } = cell, key = keyOf(cell), made = store.get(key), suspect = corpus.suspectAt.get(key);
    const value = course[turn], label = view.dialogue.draft ? value : view.dialogue.label(turn, slot);
    const isNews = Boolean(value !== (course[turn - 1] ?? null) || made || suspect);
    const isChosen = slot === view.cell.slot && (value !== null || turn === view.cell.turn);
    if (!isNews && value === label && !isChosen && !(view.wholeStates && value !== null)) return [];
    const node = this.stop(cell, `.label${isNews ? "" : ".carried"}${suspect && !made ? ".open" : ""}`, [
      el("span.slot", slot),
      value !== label && el("s", words(label)),
      valueTag(value, value === label ? ".written" : ".written.new"),
      Boolean(suspect && !made) && el("span.doubt", `${words(suspect.suggestion)}? ${suspect.score.toFixed(2)}`),
      Boolean(made && made.value === made.label && !view.dialogue.draft) && el("span.badge.reject", "kept"),
    ]);
    return [node];
  },

  // A click chooses a suspect that is still open, and edits anything else.
  stop(cell, classes, content) {
    const isChosen = keyOf(cell) === keyOf(view.cell);
    const node = button(classes, content, () => {
      if (editor.objects()) return;
      view.goToCell(cell);
      if (isChosen || !classes.includes(".open")) editor.open();
    });
    this.stops.push(cell);
    return set(node, { tabIndex: -1, ariaCurrent: String(isChosen) });
  },

  step(by) {
    const next = this.stops[this.stops.findIndex((stop) => keyOf(stop) === keyOf(view.cell)) + by];
    if (next) view.goToCell(next);
  },

  stepTurn(by) {
    const turn = view.cell.turn + by;
    if (view.dialogue.turns[turn]) view.goToCell({ ...view.cell, turn });
  },
};
