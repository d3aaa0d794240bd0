// Reads another review, and works out how it merges with this browser's. Nothing here changes the store.
//
// A review vouches for the turns of its decisions, and for every label of a dialogue that it has checked. A decision
// clashes with the other review if that one vouches for another value in any of its turns, or has withdrawn it. Both
// sides are treated alike, so a merge finds the same conflicts in either direction.
const merging = {
  // Takes a file's lines, as texts or as objects. Returns its side of each dialogue, the serials that it withdraws, and
  // a message for each line that cannot be used. A side is {pieces, marks}.
  read(lines) {
    const theirs = { sides: new Map(), withdrawn: new Map(), unusable: [] }, incomplete = new Set(), entries = [];
    const refuse = (number, id, reason) => {
      theirs.unusable.push(`Line ${number} ${reason}.`);
      incomplete.add(String(id));
    };
    lines.forEach((text, index) => {
      let line = text;
      try {
        if (typeof text === "string" && !text.trim()) return;
        if (typeof text === "string") line = JSON.parse(text.trim());
        if (line?.decision === "withdrawn" && line.serial) theirs.withdrawn.set(String(line.serial), String(line.id));
        else entries.push({ ...this.readLine(line), number: index + 1 });
      } catch (error) {
        refuse(index + 1, line?.id, error instanceof SyntaxError ? "is not valid JSON" : error.message);
      }
    });
    for (const [id, own] of Map.groupBy(entries.filter(({ serial }) => !theirs.withdrawn.has(serial)), (entry) => entry.id)) {
      const side = { pieces: [], marks: [] }, decisions = own.filter((entry) => entry.slot);
      for (const piece of decisions.map((decision) => this.withLast(decision, decisions))) {
        const isOver = (other) => other.slot === piece.slot && this.turnsOf(other).some((turn) => this.turnsOf(piece).includes(turn));
        if (side.pieces.some((other) => isOver(other) && other.value !== piece.value)) refuse(piece.number, id, "contradicts an earlier line");
        else side.pieces.push(piece);
      }
      for (const mark of own.filter((entry) => !entry.slot)) {
        const changed = labels.countChanged(side.pieces);
        if (incomplete.has(id) || (mark.changed ?? changed) !== changed) refuse(mark.number, id, `checks ${id} with other labels than the usable lines give`);
        else side.marks.push(mark);
      }
      theirs.sides.set(id, side);
    }
    return theirs;
  },

  readLine(line) {
    const refuse = (reason) => {
      throw new Error(reason);
    };
    if (line?.format_version > data.version) refuse("comes from a later release of assist-jax");
    if (!["accept", "reject", "edit", "checked"].includes(line?.decision)) refuse("holds no decision");
    if (line.split && data.split && line.split !== data.split) refuse(`was made on the ${line.split} split`);
    const dialogue = corpus.dialogues.get(String(line.id)) ?? refuse(`names the dialogue ${line.id}, which this page lacks`);
    if (line.text_digest && line.text_digest !== dialogue.textDigest) refuse(`was made on a dialogue ${dialogue.id} with another text`);
    const { serial, changed } = line.format_version >= 3 ? line : {};
    if (line.decision === "checked") {
      if (line.fingerprint && line.fingerprint !== dialogue.fingerprint) refuse(`was made on another version of ${dialogue.id}`);
      return { id: dialogue.id, serial, changed };
    }
    const { slot } = line, turn = Number(line.turn ?? NaN), label = canonical(line.label), last = Number(line.last_turn ?? turn);
    const hasTurns = dialogue.turns[turn] && dialogue.turns[last] && turn <= last;
    if (!hasTurns || typeof slot !== "string" || !slot.trim()) refuse(`names no turn and slot of ${dialogue.id}`);
    const field = { accept: "suggestion", reject: "label", edit: "value" }[line.decision];
    if (line[field] === undefined || (line[field] && typeof line[field] === "object")) refuse(`has no text under "${field}"`);
    const other = turnsFrom(turn, last).find((each) => dialogue.label(each, slot) !== label);
    if (other !== undefined) refuse(`expects ${slot} to be ${words(label)} in ${dialogue.id}, turn ${other}`);
    const isRejection = line.decision === "reject" && last === turn;
    return {
      ...labels.decision({ id: dialogue.id, turn, slot }, valueOfLine(line), isRejection ? null : last),
      serial,
      isOpenEnded: !isRejection && (line.last_turn ?? null) === null,
      underFix: isRejection && line.under_fix === true,
      confirmed: line.new === true,
    };
  },

  // A line without a last turn lasts until the label changes or the file's next decision, as in auditing/fixes.py.
  withLast(decision, decisions) {
    const { id, turn, slot } = decision;
    if (!decision.isOpenEnded) return decision;
    const later = decisions.filter((other) => other.slot === slot && other.turn > turn && !other.underFix);
    return { ...decision, last: Math.min(corpus.dialogues.get(id).lastWithLabel(turn, slot), ...later.map((other) => other.turn - 1)) };
  },

  // Returns the turns that a piece vouches for.
  turnsOf: ({ turn, last, underFix }) => (underFix ? [] : turnsFrom(turn, last ?? turn)),

  // Returns both sides of each dialogue that the file speaks of, with a conflict for each slot in which they clash.
  compare(theirs) {
    const serialsOf = serials.index(), ids = new Set([...theirs.sides.keys(), ...theirs.withdrawn.values()]);
    return [...ids].filter((id) => corpus.dialogues.has(id)).map((id) => {
      const dialogue = corpus.dialogues.get(id), pieces = labels.pieces(store.of(id)), their = theirs.sides.get(id) ?? { pieces: [], marks: [] };
      const own = new Set([...pieces.map(serials.ofPiece), store.isChecked(dialogue) && serials.ofMark(pieces)]);
      const theyWithdrew = (saying) => serialsOf(id, saying).length > 0 && serialsOf(id, saying).every((serial) => theirs.withdrawn.has(serial));
      const iWithdrew = ({ serial }) => serials.get(serial) !== undefined && !own.has(serials.get(serial)[1]);
      const mine = { pieces, isChecked: store.isChecked(dialogue) && !theyWithdrew(serials.ofMark(pieces)), withdrew: iWithdrew };
      const other = { ...their, isChecked: !their.marks.every(iWithdrew), withdrew: (piece) => theyWithdrew(serials.ofPiece(piece)) };
      const slots = [...new Set([...pieces, ...other.pieces].map(({ slot }) => slot))].sort();
      const conflicts = slots.flatMap((slot) => this.conflict(dialogue, slot, mine, other));
      const unseen = other.pieces.filter((piece) => !own.has(serials.ofPiece(piece)));
      const additions = unseen.filter((piece) => !conflicts.some(({ theirs }) => theirs.includes(piece)));
      return { dialogue, mine, theirs: other, conflicts, additions, known: other.pieces.length - unseen.length };
    });
  },

  conflict(dialogue, slot, mine, theirs) {
    const [myCourse, theirCourse] = [mine, theirs].map(({ pieces }) => labels.course(dialogue, slot, pieces));
    const vouches = (side, turn) => side.isChecked || side.pieces.some((piece) => piece.slot === slot && this.turnsOf(piece).includes(turn));
    const differsAt = (turn) => myCourse[turn] !== theirCourse[turn];
    // Where one side ends a fix and the other carries it on, they disagree about the next turn.
    const overruns = (long, short) =>
      [long, short].every((piece) => piece.slot === slot && piece.value !== piece.label) && long.turn <= short.last && short.last < long.last && differsAt(short.last + 1);
    const clashes = (other) => (piece) =>
      (piece.slot === slot && this.turnsOf(piece).some((turn) => differsAt(turn) && (vouches(other, turn) || other.withdrew(piece)))) ||
      other.pieces.some((rival) => overruns(piece, rival) || overruns(rival, piece));
    const clashing = { mine: mine.pieces.filter(clashes(theirs)), theirs: theirs.pieces.filter(clashes(mine)) };
    const turns = [...new Set([...clashing.mine, ...clashing.theirs].flatMap(this.turnsOf))].sort((a, b) => a - b);
    return turns.length ? [{ slot, turns, myCourse, theirCourse, ...clashing }] : [];
  },

  // Returns the changes that merge one of `compare`'s dialogues. `taken` holds the conflicts in which the file is right,
  // and `left` the additions that the reviewer does not want. The losing side's clashing decisions are dropped whole.
  changes({ dialogue, mine, theirs, conflicts }, taken, left) {
    const { id } = dialogue, lost = conflicts.flatMap((conflict) => (taken.has(conflict) ? conflict.mine : conflict.theirs));
    const merged = [...mine.pieces, ...theirs.pieces].filter((piece) => !lost.includes(piece) && !left.has(piece));
    // Pieces that begin at one cell agree there, so the longest stands for them all.
    const entries = new Map(merged.toSorted((a, b) => (a.last ?? -1) - (b.last ?? -1)).map((piece) => [keyOf(piece), piece]));
    const inSlot = (pieces, slot) => JSON.stringify(pieces.filter((piece) => piece.slot === slot).map(serials.ofPiece).sort());
    const isChanged = ({ slot }) => inSlot(mine.pieces, slot) !== inSlot([...entries.values()], slot);
    const isChecked = [mine, theirs].some((side) => side.isChecked && labels.areAlike(dialogue, side.pieces, merged));
    // Each of their lines has now been seen, so the next export withdraws those that do not stand.
    const said = [...theirs.pieces.filter((piece) => !left.has(piece)).map((piece) => [piece, serials.ofPiece(piece)]), ...theirs.marks.map((mark) => [mark, serials.ofMark(theirs.pieces)])];
    return {
      decided: [
        ...store.of(id).filter((made) => isChanged(made) && !entries.has(made.key)).map(({ key }) => [key, undefined]),
        ...[...entries].filter(([, piece]) => isChanged(piece)),
        ...(isChecked === store.isChecked(dialogue) ? [] : [isChecked ? labels.marking(dialogue) : [dialogue.key, undefined]]),
      ],
      noted: said.filter(([{ serial }]) => serial && !serials.get(serial)).map(([{ serial }, saying]) => serials.noting(serial, id, saying)),
    };
  },
};
