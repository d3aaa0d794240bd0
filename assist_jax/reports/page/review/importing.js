// Shows what a decisions file would add and where it conflicts, and then takes it in as one step.
const importing = {
  start() {
    $("file").onchange = async ({ target }) => {
      const [file] = target.files;
      if (!file) return;
      const text = await file.text();
      target.value = "";
      this.open(file.name, merging.read(text));
    };
  },

  open(name, theirs) {
    const { known, additions, conflicts, newValues, doubtfulChecks } = merging.compare(theirs), { unusable } = theirs;
    const sections = [
      ["Conflicts: tick those where the file is right", conflicts.map((decision) => this.cellRow(decision))],
      ["Values or slots that this corpus lacks: tick those to add", newValues.map((decision) => this.cellRow(decision))],
      ["Checked in the file, but with other labels than yours: tick those to mark", doubtfulChecks.map(this.checkRow)],
    ].filter(([, ticks]) => ticks.length);
    const run = () => {
      const changes = [...additions, ...sections.flatMap(([, ticks]) => ticks.filter(({ box }) => box.checked).map((tick) => tick.change))];
      if (!changes.length) return say("Nothing was imported.");
      steps.take(changes, `Imported ${counted(changes.length, "decision")} from ${name}`);
      view.listsDialogues ? view.refresh() : view.advance();
    };
    const content = [
      el("p", `${counted(additions.length, "new decision")}, ${number(known)} that you have already, and ${counted(conflicts.length, "conflict")}.`),
      unusable.length > 0 &&
        el("div.warning", `${counted(unusable.length, "line")} cannot be used, and will be left out.`, el("ul", unusable.slice(0, 10).map((text) => el("li", text)))),
      ...sections.map(([title, ticks]) => {
        const tickAll = button(".link", "Tick all", () => ticks.forEach(({ box }) => (box.checked = true)));
        return el("section", el("h3", title, " ", tickAll), ticks.map(({ node }) => node));
      }),
    ];
    modal.open(`Import ${name}`, content, [{ text: "Import", run, primary: true }, { text: "Cancel" }]);
  },

  cellRow(decision) {
    const { id, turn, slot, label, value, mine } = decision;
    const yours = mine === undefined ? [] : ["yours ", valueTag(mine, ".old"), ", "];
    const heading = [el("b", slot), " ", ...yours, "the file's ", valueTag(value, ".new"), el("span.where", ` ${id}, turn ${turn}`)];
    const said = speech(corpus.dialogues.get(id).turns[turn], [label, value, mine]);
    return { ...tickRow(false, heading, said), change: [keyOf(decision), decision] };
  },

  checkRow({ dialogue, differing }) {
    return { ...tickRow(false, [el("b", dialogue.id), ` differs in ${differing.join(", ")}`]), change: [dialogue.key, true] };
  },
};
