// Starts the page, and keeps it in step with the browser's history and with other tabs.
store.loadAll();
for (const part of [list, editor, importing, controls]) part.start();
focusDialogue();
importing.catchUp();
view.restore(history.state);

addEventListener("popstate", (event) => view.restore(event.state));
addEventListener("pageshow", (event) => {
  if (event.persisted && !store.failed) store.loadAll();
  view.refresh();
});
addEventListener("storage", (event) => {
  if (!event.key?.startsWith(store.prefix)) return;
  store.load(event.key, event.newValue);
  // Another tab's import arrives as thousands of events, which are drawn once.
  cancelAnimationFrame(view.frame);
  view.frame = requestAnimationFrame(() => view.refresh());
});
addEventListener("beforeunload", (event) => {
  view.remember();
  if (editor.isDirty || (store.failed && store.decisions.size + store.marks.size)) event.preventDefault();
});
