// The page's one dialog box.
const modal = {
  // Each choice is {text, key, run, primary}. The primary one has the focus, and `key` chooses one without it.
  open(title, content, choices) {
    const buttons = choices.map(({ text, key, run, primary }) => {
      const node = button(primary ? ".primary" : "", [el("span", text), Boolean(key) && el("kbd", key)], () => {
        $("modal").close();
        run?.();
      });
      if (key) node.dataset.key = key;
      return node;
    });
    $("modal-title").textContent = title;
    $("modal-content").replaceChildren(...content.filter(Boolean));
    $("modal-choices").replaceChildren(...buttons);
    $("modal").showModal();
    $("modal-content").scrollTop = 0;
    buttons[choices.findIndex((choice) => choice.primary)]?.focus();
    return buttons;
  },

  // The up and down keys move among the dialog's boxes, and a choice's own key chooses it.
  onKey(event) {
    const step = { ArrowDown: 1, j: 1, ArrowUp: -1, k: -1 }[event.key];
    const boxes = [...$("modal-content").querySelectorAll("input")];
    const chosen = [...$("modal-choices").children].find((choice) => choice.dataset.key === event.key.toLowerCase());
    if (step && boxes.length) boxes[Math.max(0, boxes.indexOf(event.target) + step)]?.focus();
    else if (!chosen) return;
    event.preventDefault();
    if (!event.repeat) chosen?.click();
  },
};

// Returns a row of a dialog that asks about one label or dialogue, with a box to tick.
function tickRow(ticked, heading, ...details) {
  const box = set(el("input"), { type: "checkbox", checked: ticked });
  return { box, node: el("label.tick", box, el("div", el("p.heading", heading), ...details)) };
}
