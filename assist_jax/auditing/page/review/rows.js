// The rows that the filters let through. A row is a suspect, a decision or a dialogue, and has a `key` and an `id`.
const rows = (() => {
  const dialogues = [...corpus.dialogues.values()];
  const bySuspicion = dialogues.toSorted((a, b) => b.expected - a.expected);
  const orders = {
    score: corpus.suspects,
    dialogue: bySuspicion.flatMap((dialogue) => dialogue.suspects),
    group: [...corpus.groups.values()].sort((a, b) => b.length - a.length).flat(),
  };
  const sources = {
    all: (order) => orders[order],
    open: (order) => orders[order].filter(store.isOpen),
    decided: () => store.cells().filter(({ id }) => corpus.dialogues.has(id)),
    dialogues: () => bySuspicion,
    unchecked: () => bySuspicion.filter((dialogue) => !store.isChecked(dialogue)),
    checked: () => bySuspicion.filter(store.isChecked),
  };
  const hasSlot = (row, slot) =>
    row instanceof Dialogue ? row.suspects.some((s) => s.slot === slot) || row.pairs.some(([s]) => s === slot) : row.slot === slot;

  // Searching every text is the slow part, so each row's answer is kept until the search changes.
  let answers = new WeakMap(), lastSearch = "";
  function matches(row, terms) {
    if (!answers.has(row)) {
      const own = row instanceof Dialogue ? row.pairs.flat() : [row.slot, row.label, row.suggestion, row.value];
      const texts = [corpus.dialogues.get(row.id).text, own.join("\n").toLowerCase()];
      answers.set(row, terms.every((term) => texts.some((text) => text.includes(term))));
    }
    return answers.get(row);
  }

  // Splits a search into words, and phrases in quotes.
  const termsOf = (search) => [...search.toLowerCase().matchAll(/"([^"]+)"?|[^\s"]+/g)].map((found) => found[1] ?? found[0]);

  function matching({ show, slot, order, search }) {
    const terms = termsOf(search), found = sources[show](order).filter((row) => !slot || hasSlot(row, slot));
    if (!terms.length) return found;
    if (search !== lastSearch) [answers, lastSearch] = [new WeakMap(), search];
    const isNamed = (row) => row.id === search.trim();
    return [...found.filter(isNamed), ...found.filter((row) => !isNamed(row) && matches(row, terms))];
  }

  return { matching, termsOf };
})();
