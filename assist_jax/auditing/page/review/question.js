// The bar above the dialogue, which describes the chosen cell and offers what can be done with it.
const question = {
  draw() {
    const { cell, dialogue, suspect } = view;
    $("nothing").hidden = Boolean(cell);
    $("question").hidden = !cell;
    $("undo").disabled = !steps.done.length;
    if (!cell) return;
    const made = store.get(keyOf(cell)), isChecked = store.isChecked(dialogue);
    const alike = suspect?.group.filter(store.isOpen).length ?? 0;
    $("title").replaceChildren(el("span", cell.slot ?? "Dialogue"), el("span.where", ` ${cell.id}, turn ${cell.turn}`));
    $("claim").replaceChildren(el("span", this.claim(cell, suspect)));
    $("outcome").replaceChildren(el("span", made ? this.decided(made, suspect) : this.undecided(cell, suspect)));
    $("accept").disabled = !suspect && !editor.isOpen;
    $("reject").disabled = !suspect;
    $("clear").disabled = !made;
    $("group").disabled = alike < 2;
    $("group").firstChild.textContent = alike < 2 ? "Alike" : `${number(alike)} alike`;
    $("check").firstChild.textContent = isChecked ? "Checked" : "Mark as checked";
    $("check").ariaPressed = String(isChecked);
    $("whole").ariaPressed = String(view.wholeStates);
  },

  claim(cell, suspect) {
    if (cell.slot === null) return [el("span.hint", "Choose a label to change it, or press e to fill any slot of this turn.")];
    if (view.dialogue.draft) return ["This dialogue lacks labels, and starts from a tracker's states. They count once you mark it as checked."];
    const parts = ["Labelled ", valueTag(view.dialogue.label(cell.turn, cell.slot), suspect ? ".old" : "")];
    if (!suspect) return parts;
    const isNew = !corpus.has(suspect.slot, suspect.suggestion);
    return [
      ...parts,
      ", suggested ",
      valueTag(suspect.suggestion, ".new"),
      isNew && el("span.badge.open", "new to this corpus"),
      el("span.score", `score ${suspect.score.toFixed(2)}`),
    ];
  },

  undecided(cell, suspect) {
    if (cell.slot === null) return [];
    const turns = labels.reach(labels.decision(cell, null));
    return [...this.inherited(cell), `${suspect ? "Accepting" : "An edit"} changes ${turnsInWords(turns)}.`];
  },

  inherited(cell) {
    const fix = labels.source(cell, store.of(cell.id));
    return fix && fix.value !== fix.label ? [`The fix at turn ${fix.turn} makes it `, valueTag(fix.value), ". "] : [];
  },

  decided(made, suspect) {
    const verdict = verdictOf(made), range = turnsInWords(made.last === null ? [made.turn] : labels.reach(made));
    if (verdict === "reject") {
      const inherited = this.inherited(made), stays = inherited.length ? inherited : ["It stays ", valueTag(made.label), ` in ${range}.`];
      return [el("b.reject", suspect ? "You rejected the suggestion." : "You kept the label."), " ", ...stays];
    }
    const done = verdict === "accept" ? "You accepted the suggestion." : "You edited the label.";
    return [el(`b.${verdict}`, done), " It becomes ", valueTag(made.value, ".new"), ` in ${range}.`];
  },
};
