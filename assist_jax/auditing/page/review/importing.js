// Shows what another review would add and where it conflicts, and then takes it in as one step.
const importing = {
  start() {
    $("file").onchange = async ({ target }) => {
      const [file] = target.files;
      if (!file) return;
      const text = await file.text();
      target.value = "";
      this.ask(file.name, this.plan(merging.read(text.split(/\r\n|\r|\n/))));
    };
  },

  // Takes in what an older page left in this browser, and then the reviews that have been applied to these labels.
  catchUp() {
    const older = [...store.olderLines()].filter(([, line]) => corpus.dialogues.has(line.id));
    this.takeQuietly("the decisions that an older page stored", older.map(([, line]) => line), () => {
      if (!store.failed) store.withStorage((storage) => older.forEach(([name]) => storage.removeItem(name)));
      const isNews = ({ decision, serial }) => (decision === "withdrawn" ? serials.get(serial)?.length > 1 : !serials.get(serial));
      const ids = new Set(data.applied.filter(isNews).map(({ id }) => id));
      this.takeQuietly("the reviews that have been applied", data.applied.filter(({ id }) => ids.has(id)).map((line) => ({ ...line, new: true })));
    });
  },

  // Asks only if there is something to settle.
  takeQuietly(name, lines, then) {
    const plan = this.plan(merging.read(lines));
    if (plan.conflicts.length || plan.unusable.length) return this.ask(name, plan, then);
    const { decided, noted } = plan.changes();
    store.change([...decided, ...noted]);
    if (decided.length) say(`This page has taken in ${name}.`);
    then?.();
  },

  // Returns the rows to tick, and a function that gives the changes for the rows as they are ticked then.
  plan(theirs) {
    const merges = merging.compare(theirs), additions = merges.flatMap((merge) => merge.additions);
    const isKnown = (piece) => verdictOf(piece) !== "edit" || piece.confirmed || corpus.has(piece.slot, piece.value);
    const conflicts = merges.flatMap((merge) => merge.conflicts.map((conflict) => ({ ...this.conflictRow(merge, conflict), item: conflict })));
    const newValues = additions.filter((piece) => !isKnown(piece)).map((piece) => ({ ...this.newValueRow(piece), item: piece }));
    const items = (rows, ticked) => new Set(rows.filter(({ box }) => box.checked === ticked).map(({ item }) => item));
    const marks = merges.filter((merge) => merge.theirs.isChecked);
    return {
      conflicts,
      newValues,
      unusable: theirs.unusable,
      added: additions.length - newValues.length + marks.filter((merge) => !merge.mine.isChecked && !merge.conflicts.length).length,
      known: merges.reduce((sum, merge) => sum + merge.known, marks.filter((merge) => merge.mine.isChecked && !merge.conflicts.length).length),
      changes() {
        const taken = items(conflicts, true), left = items(newValues, false), all = merges.map((merge) => merging.changes(merge, taken, left));
        const withdrawals = [...theirs.withdrawn].filter(([serial, id]) => corpus.dialogues.has(id) && !serials.isWithdrawn(serial));
        return { decided: all.flatMap(({ decided }) => decided), noted: [...all.flatMap(({ noted }) => noted), ...withdrawals.map(([serial, id]) => serials.noting(serial, id))] };
      },
    };
  },

  ask(name, plan, then) {
    const { added, known, conflicts, newValues, unusable } = plan;
    const sections = [
      ["Conflicts: tick those where theirs is right", conflicts],
      ["Values or slots that this corpus lacks: tick those to add", newValues],
    ].filter(([, ticks]) => ticks.length);
    const run = () => {
      const { decided, noted } = plan.changes();
      steps.take([...decided, ...noted], decided.length ? `Imported ${name}` : `Kept your decisions as they were, after comparing them with ${name}`);
      then?.();
      view.listsDialogues ? view.refresh() : view.advance();
    };
    const content = [
      el("p", `${counted(added, "new decision")}, ${number(known)} that you have already, and ${counted(conflicts.length, "conflict")}.`),
      unusable.length > 0 &&
        el("div.warning", `${counted(unusable.length, "line")} cannot be used, and will be left out.`, el("ul", unusable.slice(0, 10).map((text) => el("li", text)))),
      ...sections.map(([title, ticks]) => {
        const tickAll = button(".link", "Tick all", () => ticks.forEach(({ box }) => (box.checked = true)));
        return el("section", el("h3", title, " ", tickAll), ticks.map(({ node }) => node));
      }),
    ];
    modal.open(`Import ${name}`, content, [{ text: "Import", run, primary: true }, { text: "Cancel" }]);
  },

  // Shows each side's values, and the turns at which they begin to differ.
  conflictRow({ dialogue, mine, theirs }, { slot, turns, myCourse, theirCourse }) {
    const side = (name, course, { isChecked }, kind) => {
      const parts = [...Map.groupBy(turns, (turn) => course[turn])].map(([value, own]) => [valueTag(value, kind), ` in ${turnsInWords(own)}`]);
      return el("p.side", `${name}: `, parts.flatMap((part, index) => (index ? [", ", ...part] : part)), isChecked && el("span.badge.accept", "checked"));
    };
    const pairAt = (turn) => turns.includes(turn) && JSON.stringify([myCourse[turn], theirCourse[turn]]);
    const shown = turns.filter((turn) => pairAt(turn) !== pairAt(turn - 1));
    const said = shown.map((turn) => el("div.quote", el("span.number", turn), speech(dialogue.turns[turn], [myCourse[turn], theirCourse[turn]])));
    const note = (mine.isChecked || theirs.isChecked) && el("p.hint", "A dialogue stays checked only with the labels that were checked.");
    const heading = [el("b", slot), el("span.where", ` ${dialogue.id}`)];
    return tickRow(false, heading, side("Yours", myCourse, mine, ".old"), side("Theirs", theirCourse, theirs, ".new"), note, ...said);
  },

  newValueRow({ id, turn, last, slot, label, value }) {
    const heading = [el("b", slot), " ", valueTag(value, ".new"), el("span.where", ` ${id}, ${turnsInWords(turnsFrom(turn, last))}`)];
    return tickRow(false, heading, speech(corpus.dialogues.get(id).turns[turn], [label, value]));
  },
};
