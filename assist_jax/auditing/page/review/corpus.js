// The audited dialogues and their suspects, which never change. A cell is one slot at one turn: {id, turn, slot}.
const data = JSON.parse($("data").textContent);
const keyOf = ({ id, turn, slot }) => JSON.stringify([id, turn, slot]);

class Dialogue {
  constructor([id, fingerprint, textDigest, packed]) {
    set(this, { id, fingerprint, textDigest, packed, key: JSON.stringify([id]), suspects: [], expected: 0, draft: null });
  }

  // The file holds only each turn's changes. The whole states are rebuilt when the dialogue is first needed.
  get turns() {
    let state = new Map();
    return (this.unpacked ??= this.packed.map(([system, user, changes]) => {
      state = new Map(state);
      for (const [slot, value] of changes) value === null ? state.delete(slot) : state.set(slot, value);
      return { system, user, state };
    }));
  }

  get text() {
    return (this.lowered ??= [this.id, ...this.packed.map(([system, user]) => `${system}\n${user}`)].join("\n").toLowerCase());
  }

  // Every [slot, value] that the labels take up.
  get pairs() {
    return this.packed.flatMap(([, , changes]) => changes);
  }

  label(turn, slot) {
    return this.turns[turn].state.get(slot) ?? null;
  }

  // Returns the last turn before the slot's label changes.
  lastWithLabel(turn, slot) {
    while (turn + 1 < this.turns.length && this.label(turn + 1, slot) === this.label(turn, slot)) turn++;
    return turn;
  }
}

const corpus = {
  dialogues: new Map(data.dialogues.map((packed) => [packed[0], new Dialogue(packed)])),
  suspects: data.suspects.map(([id, turn, slot, label, suggestion, score]) => ({ id, turn, slot, label, suggestion, score })),
  suspectAt: new Map(),
  // The suspects that have the same slot, label and suggestion.
  groups: new Map(),
  values: new Map(data.values.map(([slot, values]) => [slot, new Set(values)])),

  has(slot, value) {
    return this.values.has(slot) && (value === null || value === "dontcare" || this.values.get(slot).has(value));
  },
};

for (const suspect of corpus.suspects) {
  const dialogue = corpus.dialogues.get(suspect.id);
  const kind = JSON.stringify([suspect.slot, suspect.label, suspect.suggestion]);
  if (!corpus.groups.has(kind)) corpus.groups.set(kind, []);
  set(suspect, { key: keyOf(suspect), group: corpus.groups.get(kind) }).group.push(suspect);
  corpus.suspectAt.set(suspect.key, suspect);
  dialogue.suspects.push(suspect);
  dialogue.expected += suspect.score;
}
// A dialogue that lacks labels has a draft: the changes of a tracker's states, as [slot, value] pairs for each turn.
for (const [id, doubt, draft] of data.drafts) {
  set(corpus.dialogues.get(id), { expected: doubt, draft });
}
for (const dialogue of corpus.dialogues.values()) {
  dialogue.suspects.sort((a, b) => a.turn - b.turn || (a.slot < b.slot ? -1 : 1));
}

// Reads a typed value as `canonical_value` in dialogue.py will. An empty slot is null.
function canonical(typed) {
  const value = String(typed ?? "").replaceAll("\0", "").trim().replace(/\s+/g, " ").normalize("NFC");
  if (/^(|none|not mentioned)$/i.test(value)) return null;
  return /^(dontcare|(dont|do ?n['\u2019]t|do not) care)$/i.test(value) ? "dontcare" : value;
}
