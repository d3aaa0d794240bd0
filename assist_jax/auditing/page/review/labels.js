// The labels that `audit --apply` will write.
//
// A decision gives one slot one value in the turns from `turn` to `last`, which are set when it is made. A rejection
// closes its suspect, and changes nothing. Where one decision lies over another, the one that begins later shows, so
// dropping it brings back what was there before.
const labels = {
  // Returns a dialogue's decisions. Until it has one, those that give it its draft stand in.
  shown(id) {
    const made = store.of(id), dialogue = corpus.dialogues.get(id);
    if (made.length || !dialogue?.draft || store.isChecked(dialogue)) return made;
    return (dialogue.drafted ??= dialogue.draft.flatMap((changes, turn) =>
      changes.map(([slot, value]) => ({ ...this.decision({ id, turn, slot }, value), key: keyOf({ id, turn, slot }) })),
    ).filter((made, _, all) => made.value !== made.label || all.some((other) => other.slot === made.slot && other.turn < made.turn && other.last >= made.turn)));
  },

  // Returns `changes` after those that make decisions of the drafts which they touch.
  withDrafts(changes) {
    const ids = new Set(changes.map(([key]) => JSON.parse(key)[0]));
    const drafted = [...ids].filter((id) => !store.of(id).length).flatMap((id) => this.shown(id));
    return [...drafted.map((made) => [made.key, made]), ...changes];
  },

  // Returns the decision that gives a cell its value, if any of a dialogue's `decisions` does.
  source({ turn, slot }, decisions) {
    const covering = decisions.filter((made) => made.slot === slot && made.last !== null && made.turn <= turn && turn <= made.last);
    return covering.sort((a, b) => b.turn - a.turn)[0];
  },

  // Returns a slot's value at every turn.
  course(dialogue, slot, decisions = this.shown(dialogue.id)) {
    return dialogue.turns.map((_, turn) => (this.source({ turn, slot }, decisions) ?? { value: dialogue.label(turn, slot) }).value);
  },

  valueAt({ id, turn, slot }) {
    return this.course(corpus.dialogues.get(id), slot)[turn];
  },

  // Tells whether two lists of decisions give a dialogue the same labels.
  areAlike(dialogue, some, others) {
    const course = (slot, decisions) => JSON.stringify(this.course(dialogue, slot, decisions));
    return [...some, ...others].every(({ slot }) => course(slot, some) === course(slot, others));
  },

  // Returns the turns in which a decision shows, or would show if it were made.
  reach(decision, decisions = this.shown(decision.id)) {
    const { turn, last, slot } = decision, all = [decision, ...decisions.filter((made) => made.turn !== turn)];
    return last === null ? [] : turnsFrom(turn, last).filter((later) => this.source({ turn: later, slot }, all) === decision);
  },

  // Returns a dialogue's decisions as a file has them: cut into pieces, of which none lies over another.
  pieces(decisions) {
    return decisions.flatMap((made) => {
      if (made.last === null) return { ...made, underFix: (this.source(made, decisions) ?? made).value !== made.label };
      return runsOf(this.reach(made, decisions)).map(([turn, last]) => ({ ...made, turn, last }));
    });
  },

  // Returns how many of a dialogue's labels its `pieces` change.
  countChanged(pieces) {
    return new Set(pieces.flatMap(({ slot, turn, last, label, value }) => (value === label ? [] : turnsFrom(turn, last).map((t) => `${t} ${slot}`)))).size;
  },

  // Returns the slots that a dialogue's labels, suspects or decisions touch, in alphabetical order.
  slotsOf(dialogue) {
    const named = [...dialogue.suspects, ...this.shown(dialogue.id)].map(({ slot }) => slot);
    return [...new Set([...dialogue.pairs.map(([slot]) => slot), ...named])].sort();
  },

  // Returns the decision that gives a cell a value. By default it lasts until the slot's own label changes.
  decision({ id, turn, slot }, value, last = corpus.dialogues.get(id).lastWithLabel(turn, slot)) {
    const dialogue = corpus.dialogues.get(id);
    return { id, turn, slot, label: dialogue.label(turn, slot), value, last, text: dialogue.textDigest };
  },

  // These three return a change for `store.change`.
  setting(cell, value, last) {
    return [keyOf(cell), this.decision(cell, value, last)];
  },

  rejecting(cell) {
    return this.setting(cell, corpus.dialogues.get(cell.id).label(cell.turn, cell.slot), null);
  },

  marking({ key, id, fingerprint, textDigest }) {
    return [key, { id, fingerprint, text: textDigest }];
  },
};
