// Writes the decisions file that `audit --apply` reads, in the format of auditing/decisions.py.
const exporting = {
  lineOf(piece) {
    const { id, turn, last, slot, label, value } = piece, suspect = corpus.suspectAt.get(keyOf(piece));
    const decision = last === null ? "reject" : verdictOf(piece) === "accept" ? "accept" : "edit";
    const line = { id, turn, last_turn: last ?? turn, slot, label, suggestion: suspect?.suggestion, score: suspect?.score, decision };
    if (decision === "edit") line.value = value;
    if (piece.underFix) line.under_fix = true;
    if (value !== label && !corpus.has(slot, value)) line.new = true;
    return { ...line, split: data.split || undefined, text_digest: piece.text };
  },

  markLine({ id, fingerprint, text }, pieces) {
    return { id, decision: "checked", fingerprint, changed: labels.countChanged(pieces), split: data.split || undefined, text_digest: text };
  },

  // Returns the file's lines. Those of dialogues that only another page of these labels holds are among them.
  lines() {
    const piecesOf = (id) => labels.pieces(store.of(id));
    const said = [
      ...[...store.byDialogue.keys()].flatMap(piecesOf).map((piece) => [this.lineOf(piece), serials.ofPiece(piece)]),
      ...[...store.marks.values()].map((mark) => [this.markLine(mark, piecesOf(mark.id)), serials.ofMark(piecesOf(mark.id))]),
    ];
    const older = [...store.olderLines().values()].filter(({ id }) => !corpus.dialogues.has(id));
    return [...serials.number(said), ...older].map((line) => ({ ...line, format_version: data.version }));
  },

  download() {
    const lines = this.lines().map((line) => `${JSON.stringify(line)}\n`);
    const cells = store.cells(), fixes = cells.filter(({ label, value }) => value !== label).length;
    const href = URL.createObjectURL(new Blob(lines, { type: "application/jsonl" }));
    set(el("a"), { href, download: "decisions.jsonl" }).click();
    $("exported-count").textContent =
      `Exported ${number(fixes)} ${fixes === 1 ? "fix" : "fixes"}, ${counted(cells.length - fixes, "kept label")} ` +
      `and ${counted(store.marks.size, "checked dialogue")}.`;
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
