// Writes the decisions file that `audit --apply` reads, in the format of auditing/decisions.py.
const exporting = {
  lineOf(decision) {
    const { key, id, turn, slot, label, value } = decision, suspect = corpus.suspectAt.get(key);
    const line = { id, turn, slot, label, suggestion: suspect?.suggestion, score: suspect?.score, decision: verdictOf(decision) };
    if (line.decision === "edit") line.value = value;
    if (value !== label && !corpus.has(slot, value)) line.new = true;
    return line;
  },

  download() {
    const cells = store.cells().map(this.lineOf), fixes = cells.filter((line) => line.decision !== "reject").length;
    const checks = store.checkedIds().map((id) => ({ id, decision: "checked", fingerprint: corpus.dialogues.get(id)?.fingerprint }));
    const lines = [...cells, ...checks].map((line) => `${JSON.stringify({ ...line, format_version: data.version })}\n`);
    const href = URL.createObjectURL(new Blob(lines, { type: "application/jsonl" }));
    set(el("a"), { href, download: "decisions.jsonl" }).click();
    $("exported-count").textContent =
      `Exported ${number(fixes)} ${fixes === 1 ? "fix" : "fixes"}, ${counted(cells.length - fixes, "kept label")} ` +
      `and ${counted(checks.length, "checked dialogue")}.`;
    $("exported").hidden = false;
  },

  async copyCommand() {
    getSelection().selectAllChildren($("command"));
    try {
      await navigator.clipboard.writeText($("command").textContent);
      say("The command is copied.");
    } catch {
      say("The command is selected, and ready to be copied.");
    }
  },
};
