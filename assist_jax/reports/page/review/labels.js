// The labels that `audit --apply` will write. The rule is that of auditing/fixes.py: a fix lasts until the slot's own
// label changes, or until the next decision on that slot.
const labels = {
  // Returns a slot's value at every turn. `decisions` is anything that gives a decision for a cell's key.
  course(dialogue, slot, decisions = store) {
    let fix;
    return dialogue.turns.map((_, turn) => {
      const label = dialogue.label(turn, slot);
      fix = decisions.get(keyOf({ id: dialogue.id, turn, slot })) ?? (fix?.label === label ? fix : undefined);
      return fix ? fix.value : label;
    });
  },

  valueAt({ id, turn, slot }) {
    return this.course(corpus.dialogues.get(id), slot)[turn];
  },

  // Returns the last turn that a decision on this cell reaches.
  reach({ id, turn, slot }) {
    const dialogue = corpus.dialogues.get(id), label = dialogue.label(turn, slot);
    const inherits = (next) => dialogue.label(next, slot) === label && !store.get(keyOf({ id, turn: next, slot }));
    while (turn + 1 < dialogue.turns.length && inherits(turn + 1)) turn++;
    return turn;
  },

  // Returns the slots that a dialogue's labels, suspects or decisions touch, in alphabetical order.
  slotsOf(dialogue) {
    const slots = new Set([...dialogue.pairs.map(([slot]) => slot), ...dialogue.suspects.map(({ slot }) => slot)]);
    for (const entry of store.entries.values()) if (entry.id === dialogue.id) slots.add(entry.slot);
    return [...slots].sort();
  },

  // Returns the change for `store.change` that gives a cell a value.
  setting(cell, value) {
    return [keyOf(cell), { label: corpus.dialogues.get(cell.id).label(cell.turn, cell.slot), value }];
  },

  // Rejecting a suggestion keeps the value that the page shows, which may come from a fix at an earlier turn.
  keeping(cell) {
    return this.setting(cell, this.valueAt(cell));
  },
};
