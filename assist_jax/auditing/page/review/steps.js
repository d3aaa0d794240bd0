// Undo and redo. Whatever one gesture changes is one step, which also remembers where the reviewer was.
const steps = {
  done: [],
  undone: [],

  take(changes, description, place = view.snapshot()) {
    this.done.push({ changes: store.change(changes), description, place });
    this.undone = [];
    say(`${description}.`);
  },

  undo() {
    this.move(this.done, this.undone, "Undone");
  },

  redo() {
    this.move(this.undone, this.done, "Done again");
  },

  move(from, to, word) {
    const step = from.pop();
    if (!step) return say(word === "Undone" ? "There is nothing to undo. To take back an earlier decision, press d on it." : "There is nothing to redo.");
    to.push({ ...step, changes: store.change(step.changes) });
    view.restore(step.place);
    say(`${word}: ${step.description}.`);
  },
};
