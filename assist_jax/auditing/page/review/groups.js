// Decides many suspects at once. Each is shown with its turn first, and can be left out.
const groups = {
  mostShown: 100,

  openAlike() {
    const { suspect } = view;
    if (suspect) this.open(suspect.group, `${suspect.slot}: ${words(suspect.label)} \u2192 ${words(suspect.suggestion)}`);
  },

  openListed() {
    this.open(view.rows.filter((row) => row.group), "The suspects in the list");
  },

  open(suspects, title) {
    const open = suspects.filter(store.isOpen), shown = open.slice(0, this.mostShown);
    if (!open.length) return say("None of these suspects is still open.");
    const ticks = shown.map((suspect) => this.row(suspect));
    const ticked = () => shown.filter((_, index) => ticks[index].box.checked);
    const decide = (word, changeOf) => () => {
      actions.take(ticked().map(changeOf), `${word} ${counted(ticked().length, "suggestion")}`);
      view.listsDialogues ? view.refresh() : view.advance();
    };
    const part = shown.length < open.length ? `These are the first ${shown.length} of ${number(open.length)}. ` : "";
    const table = el("div", ticks.map(({ node }) => node));
    const [accept, reject] = modal.open(title, [el("p.hint", `${part}Untick any that should stay open, with the mouse or with the arrows and Space.`), table], [
      { text: "Accept", key: "a", run: decide("Accepted", (suspect) => labels.setting(suspect, suspect.suggestion)) },
      { text: "Reject", key: "r", run: decide("Rejected", (suspect) => labels.rejecting(suspect)) },
      { text: "Cancel", primary: true },
    ]);
    table.onchange = () => {
      const count = ticked().length;
      accept.firstChild.textContent = `Accept ${count}`;
      reject.firstChild.textContent = `Reject ${count}`;
      accept.disabled = reject.disabled = !count;
    };
    table.onchange();
  },

  row({ id, turn, slot, label, suggestion, score }) {
    const isNew = !corpus.has(slot, suggestion) && el("span.badge.open", "new to this corpus");
    const heading = [el("b", slot), " ", ...change(label, suggestion), isNew, el("span.where", ` ${id}, turn ${turn}, score ${score.toFixed(2)}`)];
    return tickRow(true, heading, speech(corpus.dialogues.get(id).turns[turn], [label, suggestion]));
  },
};
