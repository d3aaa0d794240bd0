// Names each line that enters or leaves this browser in a file, so that a later export can withdraw it.
//
// Reviews add up when they are applied, so leaving a decision out of the next export would not take it back. A serial's
// entry in the store is [the dialogue's id, what the line says], or the id alone once the line is withdrawn.
const serials = {
  get: (serial) => store.serials.get(JSON.stringify(serial)),
  isWithdrawn: (serial) => serials.get(serial)?.length === 1,
  // Returns the change for `store.change` that remembers a serial.
  noting: (serial, id, saying) => [JSON.stringify(serial), saying ? [id, saying] : [id]],

  // What one of `labels.pieces` says.
  ofPiece: ({ turn, last, slot, value, underFix }) => JSON.stringify([turn, last ?? Boolean(underFix), slot, value]),

  // What a mark says, which is that the labels are right with these pieces' fixes.
  ofMark(pieces) {
    const fixes = pieces.filter(({ label, value }) => value !== label);
    return JSON.stringify([[...new Set(fixes.flatMap((fix) => turnsFrom(fix.turn, fix.last).map((turn) => `${turn} ${fix.slot} ${fix.value}`)))].sort()]);
  },

  // Returns a function from a dialogue's id and what a line says to the serials that stand for that line.
  index() {
    const found = new Map();
    for (const [key, entry] of store.serials) found.set(JSON.stringify(entry), [...(found.get(JSON.stringify(entry)) ?? []), JSON.parse(key)]);
    return (id, saying) => found.get(JSON.stringify([id, saying])) ?? [];
  },

  // Takes an export's lines as [line, what it says]. Returns them with their serials, and a line to withdraw each
  // serial that stands for none of them.
  number(said) {
    const known = this.index(), standing = new Set(), changes = [];
    const lines = said.map(([line, saying]) => {
      const own = known(line.id, saying), serial = own[0] ?? this.fresh();
      if (!own.length) changes.push(this.noting(serial, line.id, saying));
      for (const each of own) standing.add(JSON.stringify(each));
      return { ...line, serial };
    });
    for (const [key, [id, saying]] of store.serials) {
      if (standing.has(key)) continue;
      if (saying) changes.push([key, [id]]);
      lines.push({ id, decision: "withdrawn", serial: JSON.parse(key) });
    }
    store.change(changes);
    return lines;
  },

  // It begins with a letter, so that no table library takes it for a number.
  fresh: () => `s${[...crypto.getRandomValues(new Uint32Array(2))].map((part) => part.toString(36)).join("")}`,
};
