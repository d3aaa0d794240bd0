// Binds the keys and the buttons to commands, so that one gesture never makes more than one decision.
//
// A command's name is also its button's id. It needs a chosen cell unless it works `anywhere`, waits for an unsaved
// edit unless it is `duringEdit`, and runs again for a held key or a double click only if it `repeats`.
const COMMANDS = {
  accept: { keys: ["a"], help: "Accept the suggestion", duringEdit: true, run: () => actions.accept() },
  reject: { keys: ["r"], help: "Reject the suggestion, which changes no label", run: () => actions.reject() },
  edit: { keys: ["e"], help: "Edit the label", duringEdit: true, run: () => editor.open() },
  "edit-slot": { keys: ["s"], help: "Edit any slot of this turn", run: () => editor.open("slot") },
  clear: { keys: ["d"], help: "Drop your decision on this label", run: () => actions.clear() },
  check: { keys: ["c"], help: "Mark or unmark the dialogue as checked", run: () => actions.check() },
  group: { keys: ["g"], help: "Decide the suspects that are like this one", run: () => groups.openAlike() },
  "decide-listed": { keys: ["Shift+g"], help: "Decide the suspects in the list", run: () => groups.openListed() },
  undo: { keys: ["u"], help: "Undo", anywhere: true, run: () => steps.undo() },
  redo: { keys: ["Shift+u"], help: "Redo", anywhere: true, run: () => steps.redo() },
  next: { keys: ["j", "ArrowDown"], help: "Next row", repeats: true, anywhere: true, run: () => view.step(1) },
  previous: { keys: ["k", "ArrowUp"], help: "Previous row", repeats: true, anywhere: true, run: () => view.step(-1) },
  first: { keys: ["Home"], help: "First row", run: () => view.goToRow(0) },
  last: { keys: ["End"], help: "Last row", run: () => view.goToRow(Infinity) },
  "next-turn": { keys: ["Shift+j", "Shift+ArrowDown"], help: "Next turn", repeats: true, run: () => turns.stepTurn(1) },
  "previous-turn": { keys: ["Shift+k", "Shift+ArrowUp"], help: "Previous turn", repeats: true, run: () => turns.stepTurn(-1) },
  "next-label": { keys: ["l", "ArrowRight"], help: "Next label of the dialogue", repeats: true, run: () => turns.step(1) },
  "previous-label": { keys: ["h", "ArrowLeft"], help: "Previous label", repeats: true, run: () => turns.step(-1) },
  whole: { keys: ["w"], help: "Show every slot at every turn", duringEdit: true, run: () => controls.toggleWholeStates() },
  find: { keys: ["/"], help: "Search", anywhere: true, run: () => controls.focusSearch() },
  filters: { keys: ["f"], help: "Go to the filters", anywhere: true, run: () => $("show-filter").focus() },
  export: { keys: ["x"], help: "Export the decisions", anywhere: true, run: () => exporting.download() },
  import: { keys: ["i"], help: "Import decisions", anywhere: true, run: () => $("file").click() },
  help: { keys: ["?"], help: "Show these keys", anywhere: true, duringEdit: true, run: () => controls.showKeys() },
};

const controls = {
  // The key that last ran a command, until it is released.
  held: null,
  // The menu that the mouse has opened, until a key is pressed. A choice there gives the keys back to the dialogue.
  clickedMenu: null,

  start() {
    for (const [name, command] of Object.entries(COMMANDS)) if ($(name)) $(name).onclick = () => this.run(command);
    $("copy").onclick = () => exporting.copyCommand();
    $("dismiss").onclick = () => ($("exported").hidden = true);
    document.addEventListener("keydown", (event) => this.onKey(event), true);
    document.addEventListener("keyup", () => (this.held = null));
    document.addEventListener("click", (event) => this.onClick(event), true);
    document.addEventListener("mousedown", (event) => {
      this.clickedMenu = event.target.closest(".filters label")?.control;
      // A button that kept the focus would answer Enter and Space, and one that took it would close the candidates.
      if (event.target.closest("button") && !$("modal").open) event.preventDefault();
    });
  },

  run(command) {
    if ((!command.anywhere && !view.cell) || (!command.duringEdit && editor.objects())) return;
    if (document.activeElement.matches("select, #search")) focusDialogue();
    command.run();
  },

  onClick(event) {
    const pressed = event.target.closest("button");
    if (event.detail > 1 && pressed && !COMMANDS[pressed.id]?.repeats) this.swallow(event);
  },

  onKey(event) {
    const { key, target } = event;
    if (!key || event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
    if (event.repeat && (key === "Enter" || key === this.held)) return this.swallow(event);
    if ($("modal").open) return modal.onKey(event);
    this.clickedMenu = null;
    if (key === "Escape") return this.onEscape(event);
    if (target.matches("#search, select") && (key === "Enter" || (target.id === "search" && key === "ArrowDown"))) {
      event.preventDefault();
      return focusDialogue();
    }
    if (target.matches("input, select, option")) return;
    const name = (event.shiftKey && /^[a-z]/i.test(key) ? "Shift+" : "") + (key.length === 1 ? key.toLowerCase() : key);
    const command = Object.values(COMMANDS).find(({ keys }) => keys.includes(name));
    if (!command) return;
    event.preventDefault();
    if (event.repeat && !command.repeats) return;
    this.held = command.repeats ? null : key;
    this.run(command);
  },

  // Esc closes the editor, or else the export's notice, or else goes back to the chosen row's own label.
  onEscape(event) {
    event.preventDefault();
    if (editor.isOpen) editor.cancel();
    else if (!$("exported").hidden) $("exported").hidden = true;
    else if (view.isRowListed && !event.target.matches("#search, select")) view.goToRow(view.at);
    focusDialogue();
  },

  swallow(event) {
    event.preventDefault();
    event.stopPropagation();
  },

  focusSearch() {
    $("search").focus();
    $("search").select();
  },

  toggleWholeStates() {
    view.wholeStates = !view.wholeStates;
    view.refresh();
  },

  showKeys() {
    const shown = (key) => key.replace(/Arrow(\w+)/, (_, way) => ({ Down: "\u2193", Up: "\u2191", Left: "\u2190", Right: "\u2192" })[way]);
    const lines = Object.values(COMMANDS).map(({ keys, help }) => el("p", el("span", keys.map((key) => el("kbd", shown(key)))), help));
    modal.open("Keys", [el("div.keys", lines), $("about").content.cloneNode(true)], [{ text: "Close", primary: true }]);
  },
};
