// Reads another decisions file, and compares it with this browser's decisions. Nothing here changes them.
const merging = {
  // Returns the file's decisions and checked dialogues, and a message for each line that cannot be used.
  read(text) {
    const theirs = { cells: new Map(), checked: new Set(), unusable: [] };
    text.split(/\r\n|\r|\n/).forEach((line, index) => {
      try {
        if (line.trim()) this.readLine(JSON.parse(line.trim()), theirs);
      } catch (error) {
        theirs.unusable.push(`Line ${index + 1} ${error instanceof SyntaxError ? "is not valid JSON" : error.message}.`);
      }
    });
    return theirs;
  },

  readLine(line, theirs) {
    const refuse = (reason) => {
      throw new Error(reason);
    };
    if (line?.format_version > data.version) refuse("comes from a later release of assist-jax");
    if (!["accept", "reject", "edit", "checked"].includes(line?.decision)) refuse("holds no decision");
    const dialogue = corpus.dialogues.get(String(line.id)) ?? refuse(`names the dialogue ${line.id}, which this page lacks`);
    if (line.decision === "checked") {
      if (line.fingerprint && line.fingerprint !== dialogue.fingerprint) refuse(`was made on another version of ${dialogue.id}`);
      return theirs.checked.add(dialogue);
    }
    const { slot } = line, turn = Number(line.turn ?? NaN), label = canonical(line.label);
    if (!dialogue.turns[turn] || typeof slot !== "string" || !slot.trim()) refuse(`names no turn and slot of ${dialogue.id}`);
    const field = { accept: "suggestion", reject: "label", edit: "value" }[line.decision];
    if (line[field] === undefined || (line[field] && typeof line[field] === "object")) refuse(`has no text under "${field}"`);
    if (label !== dialogue.label(turn, slot)) refuse(`expects ${slot} to be ${words(label)} in ${dialogue.id}, turn ${turn}`);
    const decision = { id: dialogue.id, turn, slot, label, value: valueOfLine(line), confirmed: line.new === true };
    const earlier = theirs.cells.get(keyOf(decision));
    if (earlier && earlier.value !== decision.value) refuse("contradicts an earlier line");
    theirs.cells.set(keyOf(decision), decision);
  },

  // Sorts their decisions into those that are known already, plain additions, conflicts and unconfirmed new values.
  compare(theirs) {
    const found = { known: 0, additions: [], conflicts: [], newValues: [], doubtfulChecks: [] }, slots = new Map();
    for (const { id, slot } of [...store.cells(), ...theirs.cells.values()]) slots.set(id, (slots.get(id) ?? new Set()).add(slot));
    for (const [key, decision] of theirs.cells) {
      const { id, slot, label, value, confirmed } = decision, mine = labels.valueAt(decision);
      const isSettled = store.get(key) || mine !== label || store.isChecked(corpus.dialogues.get(id));
      const isKnown = value === label || corpus.has(slot, value) || corpus.suspectAt.get(key)?.suggestion === value;
      if (store.get(key)?.value === value) found.known++;
      else if (isSettled && mine !== value) found.conflicts.push({ ...decision, mine });
      else if (!isKnown && !confirmed) found.newValues.push(decision);
      else found.additions.push([key, decision]);
    }
    // Their mark vouches for the labels that they saw, so it is in doubt where the merged labels are others.
    const added = new Map(found.additions), merged = { get: (key) => added.get(key) ?? store.get(key) };
    for (const dialogue of theirs.checked) {
      const course = (slot, decisions) => JSON.stringify(labels.course(dialogue, slot, decisions));
      const differing = [...(slots.get(dialogue.id) ?? [])].filter((slot) => course(slot, merged) !== course(slot, theirs.cells));
      if (store.isChecked(dialogue)) found.known++;
      else if (differing.length) found.doubtfulChecks.push({ dialogue, differing });
      else found.additions.push([dialogue.key, true]);
    }
    return found;
  },
};
