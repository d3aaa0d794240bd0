"""Random work on the review page, in a real browser. What the page shows is what `--apply` writes."""

import json
import random
import shutil

import pytest
from browser import browsing
from reviewing import LISTED_LABELS, as_states, write_page
from support import dialogue, write_prepared

from assist_jax import UserError
from assist_jax.auditing.api import apply_review
from assist_jax.auditing.audited import Audited
from assist_jax.auditing.suspects import Suspect

SEEDS = range(15)
TURNS, VALUES = 5, {"area": [None, "east", "west", "north"], "day": [None, "monday", "friday"]}
EAST, FRIDAY = {"area": "east"}, {"day": "friday"}
REVIEWED = [dialogue("a", {}, {}, {}, {}, EAST), dialogue("b", EAST, EAST, EAST | FRIDAY, EAST | FRIDAY, FRIDAY)]
OTHER = dialogue("other", {"area": "west"}, {"area": "north", "day": "monday"})
SUSPECTS = [
    Suspect(name, turn, slot, next(d for d in REVIEWED if d.id == name).states[turn].get(slot), suggestion, 0.5)
    for name, turn, slot, suggestion in [
        ("a", 0, "area", "west"),
        ("a", 2, "area", "north"),
        ("a", 3, "area", "west"),
        ("a", 1, "day", "monday"),
        ("b", 1, "area", None),
        ("b", 3, "area", "west"),
        ("b", 2, "day", "monday"),
    ]
]
# A reviewer is a copy of the browser's storage. The work goes through the page's keys, fields and buttons.
DRIVER = """({ storage, actions, file, ticks, watch }) => {
    localStorage.clear();
    Object.assign(localStorage, storage);
    store.loadAll();
    Object.assign(steps, { done: [], undone: [] });
    importing.catchUp();
    const press = (key) => document.activeElement.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
    const look = () => Object.fromEntries(["a", "b"].map((id) => {
        view.goToCell({ id, turn: 0, slot: null });
        return [id, { listed: (LISTED_LABELS)(), checked: $("check").ariaPressed === "true" }];
    }));
    const seen = [], conflicts = [];
    for (const { key, cell, value, oneTurn } of actions) {
        if (watch) seen.push(look());
        view.goToCell(cell);
        focusDialogue();
        press(key);
        if (key === "e") {
            $("value").value = value ?? "";
            $("one-turn").checked = oneTurn;
            $("editor").requestSubmit();
        }
        if ($("modal").open) press("r");
    }
    if (file) {
        importing.ask("theirs", importing.plan(merging.read(file)));
        for (const row of document.querySelectorAll("#modal .tick")) {
            conflicts.push(row.querySelector(".heading").textContent);
            row.querySelector("input").checked = ticks.includes(conflicts.at(-1));
        }
        if (document.querySelector("#modal .warning")) throw new Error($("modal-content").textContent);
        document.querySelector("#modal-choices .primary").click();
    }
    seen.push(look());
    const lines = JSON.stringify(exporting.lines());
    return { seen, conflicts: conflicts.sort(), lines, storage: { ...localStorage } };
}""".replace("LISTED_LABELS", LISTED_LABELS)
CONFLICTS = {f"{slot} {d.id}" for slot in VALUES for d in REVIEWED}


class Reviewer:
    """A reviewer after some work, with what the page showed (at every step, if `watch` is set) and exported."""

    def __init__(self, page, before=None, actions=(), file=None, ticks=(), watch=False):
        work = {"storage": before.storage if before else {}, "actions": [*actions], "file": file, "ticks": [*ticks]}
        done = page.evaluate(DRIVER, work | {"watch": watch})
        self.seen = [{name: (as_states(d["listed"]), d["checked"]) for name, d in s.items()} for s in done["seen"]]
        self.shown, self.conflicts, self.storage = self.seen[-1], done["conflicts"], done["storage"]
        self.lines = json.loads(done["lines"])


def random_actions(rng, count):
    for _ in range(count):
        key, suspect = rng.choice("aaarrreeeeddcu"), rng.choice(SUSPECTS)
        cell = {"id": suspect.id, "turn": suspect.turn, "slot": suspect.slot}
        cell["turn"] = rng.randrange(TURNS) if key == "e" and rng.random() < 0.5 else suspect.turn
        yield {"key": key, "cell": cell, "value": rng.choice(VALUES[suspect.slot]), "oneTurn": rng.random() < 0.4}


def written(corpus):
    found = {d.id: (d.states, split == "dev") for split in ("train", "dev") for d in corpus.splits.get(split, [])}
    return {d.id: found[d.id] for d in REVIEWED}


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    folder = tmp_path_factory.mktemp("properties") / "mine"
    write_prepared(folder, {"train": [*REVIEWED, OTHER]})
    url = write_page(folder.with_name("review.html"), Audited.of_folder(folder, "train"), SUSPECTS)
    with browsing(url) as page:
        yield page, folder


def test_each_decision_means_the_same_whatever_the_others_are(opened):
    """The page is held to a plain model, in which nothing but a decision's own cell and box set its turns."""
    page, folder = opened
    for seed in SEEDS[::2]:
        actions = [action for action in random_actions(random.Random(seed), 10) if action["key"] != "u"]
        reviewer, made = Reviewer(page, actions=actions, watch=True), {}
        for action, before, after in zip(actions, reviewer.seen, reviewer.seen[1:], strict=False):
            key, (name, turn, slot) = action["key"], action["cell"].values()
            states = next(d.states for d in REVIEWED if d.id == name)
            end = next((t for t in range(turn, TURNS) if states[t].get(slot) != states[turn].get(slot)), TURNS)
            if key == "a":
                made[name, turn, slot] = end, next(s.suggestion for s in SUSPECTS if s[:3] == (name, turn, slot))
            elif key == "e":
                made[name, turn, slot] = turn + 1 if action["oneTurn"] else end, action["value"]
            elif key in "rd":
                made.pop((name, turn, slot), None)
            expected = [dict(state) for state in states]
            for (own, first, fixed), (stop, value) in sorted(made.items()):
                for state in expected[first:stop] * (own == name):
                    state[fixed] = value
            assert after[name][0] == [{k: v for k, v in state.items() if v} for state in expected], seed
            assert not after[name][1] or after[name][0] == before[name][0], f"{seed}: unseen labels are checked"
        assert written(apply_review(reviewer.lines, folder)) == reviewer.shown, seed


def test_each_export_of_a_review_that_goes_on_writes_what_the_page_shows(opened, tmp_path):
    page, folder = opened
    for seed in SEEDS[::3]:
        rng, reviewer = random.Random(seed), None
        for _ in range(3):
            reviewer = Reviewer(page, reviewer, random_actions(rng, 5))
            assert written(apply_review(reviewer.lines, folder, out=tmp_path / str(seed))) == reviewer.shown, seed


def test_a_merge_gives_the_same_in_both_directions_and_conflicts_where_applying_does(opened, tmp_path):
    page, folder = opened
    outcomes = set()
    for seed in SEEDS:
        rng, out = random.Random(seed), tmp_path / "copy"
        common = Reviewer(page, actions=random_actions(rng, 3)) if seed % 3 == 0 else None
        one, two = (Reviewer(page, common, random_actions(rng, rng.randrange(1, 7))) for _ in range(2))
        ticks = set(rng.sample(sorted(CONFLICTS), 2))
        merged = Reviewer(page, one, file=two.lines, ticks=ticks)
        reverse = Reviewer(page, two, file=one.lines, ticks=CONFLICTS - ticks)
        assert (merged.conflicts, merged.shown) == (reverse.conflicts, reverse.shown), seed
        for name, (states, is_checked) in merged.shown.items():
            sides = [one.shown[name], two.shown[name]]
            assert not is_checked or (states, True) in sides, f"{seed}: unseen labels are checked"
            for turn, slot in ((turn, slot) for turn in range(TURNS) for slot in VALUES):
                original = next(d.states for d in REVIEWED if d.id == name)
                assert states[turn].get(slot) in [s[turn].get(slot) for s in (original, sides[0][0], sides[1][0])], seed
        outcomes.add(bool(merged.conflicts))
        for first, second, settled in [(one, two, reverse), (two, one, merged)]:
            assert written(apply_review(settled.lines, folder)) == merged.shown, seed
            shutil.rmtree(out, ignore_errors=True)
            apply_review(first.lines, folder, out=out)
            if merged.conflicts and not common:
                with pytest.raises(UserError, match="conflict"):
                    apply_review(second.lines, folder, out=out)
            elif not merged.conflicts:
                assert written(apply_review(second.lines, folder, out=out)) == merged.shown, seed
            assert written(apply_review(settled.lines, folder, out=out)) == merged.shown, seed
    assert outcomes == {False, True}
