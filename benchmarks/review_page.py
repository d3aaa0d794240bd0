"""Times the review page with 10,000 dialogues in Chromium. The targets are 2 s to open and 100 ms for a key.

    python benchmarks/review_page.py multiwoz21.zip multiwoz24.zip [review.html]

It needs no model. The first corpus's test dialogues are repeated under new ids, and the suspects are the turns at which
their labels begin to differ from the second corpus's, with random scores. The page is kept if a name is given for it.
"""

import random
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from itertools import count, islice
from pathlib import Path

from audit_quality import errors_of
from playwright.sync_api import Page, sync_playwright

from assist_jax.auditing.audited import Audited
from assist_jax.auditing.review_page import write_review
from assist_jax.auditing.suspects import Suspect
from assist_jax.corpus.intake import read_split
from assist_jax.display.table import Table

DIALOGUES = 10_000
DECIDED = 10_000
_PAINTED = "() => new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"


def write_large_page(path: Path, noisy_corpus: str, true_corpus: str) -> None:
    """Writes a review page of `DIALOGUES` dialogues at `path`, and prints its size."""
    noisy = read_split(noisy_corpus, "test").dialogues
    true = {dialogue.id: dialogue for dialogue in read_split(true_corpus, "test").dialogues}
    copies = list(islice(((f"{d.id}-{copy}", d) for copy in count() for d in noisy), DIALOGUES))
    errors, rng = {d.id: errors_of([d], true) for d in noisy}, random.Random(0)
    suspects = [
        Suspect(name, turn, slot, dialogue.states[turn].get(slot), truth, round(rng.random(), 4))
        for name, dialogue in copies
        for (_, turn, slot), truth in sorted(errors[dialogue.id].items())
    ]
    suspects.sort(key=lambda suspect: -suspect.score)
    audited = Audited(Path(noisy_corpus), "", [replace(dialogue, id=name) for name, dialogue in copies])
    summary = {"corpus": audited.title, "suspects": len(suspects), "calibrated": False, "clean_next": []}
    write_review(path, summary, suspects, audited, DIALOGUES)
    print(f"{DIALOGUES} dialogues, {len(suspects)} suspects, {path.stat().st_size / 1e6:.1f} MB")


def timed(page: Page, action: Callable[[], object], repeats: int) -> list[float]:
    """Times an action up to the next painted frame, in milliseconds.

    Returns:
        The median time on the clock, and the median processor time of the page's main thread. Other jobs on the
        machine hardly change the latter.
    """
    session = page.context.new_cdp_session(page)
    session.send("Performance.enable")

    def thread_time() -> float:
        metrics = session.send("Performance.getMetrics")["metrics"]
        return float(next(metric["value"] for metric in metrics if metric["name"] == "ThreadTime"))

    times = []
    for _ in range(repeats):
        used, start = thread_time(), time.perf_counter()
        action()
        page.evaluate(_PAINTED)
        # Chromium starts its count again when it loads a page.
        times.append((time.perf_counter() - start, thread_time() - (0 if action == page.reload else used)))
    return [1000 * statistics.median(column) for column in zip(*times, strict=True)]


def measure(page: Page, url: str) -> dict[str, list[float]]:
    """Times each thing that a reviewer does often, first with no decisions and then with `DECIDED` of them."""
    letters = iter("cambridge station")
    page.goto(url)
    times = {
        "open": timed(page, page.reload, 3),
        "next row": timed(page, lambda: page.keyboard.press("j"), 50),
        "accept": timed(page, lambda: page.keyboard.press("a"), 50),
    }
    page.keyboard.press("/")
    times["a letter of a search"] = timed(page, lambda: page.keyboard.type(next(letters)), 17)
    page.fill("#search", "")
    page.keyboard.press("Escape")
    page.evaluate(
        "(n) => void store.change(corpus.suspects.slice(0, n).map((s) => labels.setting(s, s.suggestion)))", DECIDED
    )
    times[f"open, {DECIDED} decided"] = timed(page, page.reload, 3)
    page.select_option("#show-filter", "open")
    times[f"accept, {DECIDED} decided"] = timed(page, lambda: page.keyboard.press("a"), 50)
    return times


def main() -> None:
    """Prints the times."""
    noisy_corpus, true_corpus, *kept = sys.argv[1:]
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        path = Path(kept[0] if kept else Path(folder, "review.html")).resolve()
        write_large_page(path, noisy_corpus, true_corpus)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        times = measure(browser.new_page(), path.as_uri())
    print(Table(["action", "clock ms", "main thread ms"], [[name, *both] for name, both in times.items()], 0).text())


if __name__ == "__main__":
    main()
