"""The review page in a real browser: what a reviewer does there, and what `--apply` then writes."""

import json
import os
import random
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from browser import HOSTILE, chromium, watched
from playwright.sync_api import expect
from support import ROOT

from assist_jax.api.auditing import apply_review
from assist_jax.auditing.corpora import Audited
from assist_jax.auditing.suspects import Suspect, worth_cleaning
from assist_jax.corpus import jsonl
from assist_jax.corpus.dialogue import NONE, Dialogue, Turn, canonical_value
from assist_jax.corpus.options import TableOptions
from assist_jax.corpus.readers import read_file
from assist_jax.reports.review import apply_command, write_review

STORED = Path(__file__).parent / "stored" / "v1"
EAST, FRIDAY = {"area": "east"}, {"day": "friday"}
CORPUS = [
    Dialogue(name, tuple(Turn("", text, state) for text, state in turns))
    for name, turns in {
        "d1": [("hello", {}), ("in the west", EAST), ("on monday", EAST), ("or friday", EAST | FRIDAY)],
        "d2": [("up north", {}), ("on monday", {"day": "monday"})],
        "quiet": [("a table for a giraffe", {"area": "west", "price": "cheap"}), ("north", {"area": "north"})],
        HOSTILE: [(HOSTILE, {HOSTILE: HOSTILE}), ("(west", {"__proto__": "constructor"})],
        **{f"many{n}": [(f"cheap please, word{n}x", {})] for n in range(150)},
    }.items()
]
SUSPECTS = [
    Suspect("d1", 1, "area", "east", "west", 0.9),
    Suspect("d2", 0, "area", None, "north", 0.8),
    Suspect(HOSTILE, 0, HOSTILE, HOSTILE, "(west", 0.7),
    *(Suspect(f"many{n}", 0, "price", None, "cheap", 0.5) for n in range(150)),
    Suspect("d1", 2, "day", None, "monday", 0.1),
]


def write_page(path, audited, suspects, most=1000):
    summary = {"corpus": HOSTILE, "suspects": len(suspects), "calibrated": True, "clean_next": worth_cleaning(suspects)}
    write_review(path, summary, suspects, audited.dialogues, audited.values, most, apply_command(audited, {}))
    return path.as_uri()


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    path = tmp_path_factory.mktemp("review") / "my $turns; 'x'.jsonl"
    jsonl.write(path, CORPUS)
    return path


@pytest.fixture(scope="module")
def tab(file):
    url = write_page(file.with_name("review.html"), Audited.of_file(file, None, TableOptions()), SUSPECTS)
    with chromium() as browser, watched(tab := browser.new_context().new_page(), file.parent.as_uri()) as problems:
        tab.on("dialog", lambda dialog: dialog.accept())
        tab.on("filechooser", lambda _: None)  # Asked for later, this may come too late for the first key.
        tab.set_default_timeout(15_000)
        tab.goto(url)
        yield tab, url, problems


@pytest.fixture
def page(tab):
    """The page as a new reviewer finds it. One tab serves all tests, since a new one is slow to open."""
    page, url, problems = tab
    page.evaluate("localStorage.clear()")
    page.goto("about:blank")
    page.goto(url)
    yield page
    found, problems[:] = problems[:], []
    assert found == []
    assert page.evaluate("window.broken") is None


def exported(page):
    with page.expect_download() as download:
        page.keyboard.press("x")
    assert download.value.suggested_filename == "decisions.jsonl"
    return Path(download.value.path())


def decided(page):
    """The value of each decision that the page holds, by its dialogue, turn and slot."""
    return {(d["id"], d["turn"], d["slot"]): d["value"] for d in page.evaluate("store.cells()")}


def states(page, file, name):
    [record] = [d for d in apply_review(exported(page), file).dialogues if d["id"] == name]
    return [turn["state"] for turn in record["turns"]]


def shown_states(page):
    """The states as a reader of the dialogue takes them: a slot that a turn does not list keeps its value."""
    listed = page.locator(".turn").evaluate_all(
        """turns => turns.map(turn => [...turn.querySelectorAll(".label")].map(label => [
            label.querySelector(".slot").textContent, label.querySelector(".written:not(.empty)")?.textContent]))"""
    )
    result = [{}]
    for pairs in listed:
        result.append({slot: value for slot, value in (result[-1] | dict(map(tuple, pairs))).items() if value})
    return result[1:]


def import_lines(page, *lines):
    text = "\ufeff" + "\r\n".join(line if isinstance(line, str) else json.dumps(line) for line in lines)
    with page.expect_file_chooser() as chooser:
        page.keyboard.press("i")
    chooser.value.set_files({"name": "theirs.jsonl", "mimeType": "text/plain", "buffer": text.encode()})
    expect(page.locator("#modal-title")).to_have_text("Import theirs.jsonl")


def test_any_label_can_be_edited_and_its_dialogue_checked_by_keyboard_alone(page, file):
    page.keyboard.type("f")
    for _ in range(3):
        page.keyboard.press("ArrowDown")
    page.keyboard.type("\n/giraffe\n")
    expect(page.locator("#title")).to_contain_text("quiet, turn 0")
    page.keyboard.type("sda\nmonday\n")
    page.keyboard.press("Shift+J")
    page.keyboard.type("he")
    page.keyboard.press("Backspace")
    page.keyboard.type("\nc")
    better = apply_review(exported(page), file)
    [checked] = better.splits["dev"]
    assert checked.states == [{"area": "west", "price": "cheap", "day": "monday"}, {"day": "monday"}]
    assert checked.id == "quiet" and len(better.splits["train"]) == len(CORPUS) - 1


def test_a_dialogue_is_not_checked_over_its_open_suspects_unawares(page):
    page.keyboard.type("c\n")
    expect(page.locator("#count")).to_have_text("0 of 154 suspects decided, 0 dialogues checked")
    page.keyboard.type("cr")
    expect(page.locator("#count")).to_have_text("2 of 154 suspects decided, 1 dialogue checked")


def test_the_dialogue_shows_what_will_be_written_and_its_other_suspects(page, file):
    expect(page.locator(".label.open .doubt")).to_have_text(["west? 0.90", "monday? 0.10"])
    assert shown_states(page) == CORPUS[0].states
    page.keyboard.type("ak")
    page.click(".label.open")
    page.keyboard.type("a")
    west = {"area": "west"}
    assert shown_states(page) == states(page, file, "d1") == [{}, west, west | {"day": "monday"}, west | FRIDAY]
    page.keyboard.type("j")
    expect(page.locator("#title")).to_contain_text("d2")  # A suspect from far down the list did not move the list.


def test_the_page_and_apply_agree_on_any_decisions(page, file):
    rng, cells = random.Random(0), [(turn, slot) for turn in range(4) for slot in ("area", "day", "price")]
    for _ in range(12):
        changes = [[turn, slot, rng.choice([None, "east", "friday", "new"])] for turn, slot in rng.sample(cells, 4)]
        lines = page.evaluate(
            """changes => {
                store.entries.clear();
                store.change(changes.map(([turn, slot, value]) => labels.setting({id: "d1", turn, slot}, value)));
                view.refresh();
                return JSON.parse(JSON.stringify(store.cells().map(exporting.lineOf)));
            }""",
            changes,
        )
        assert shown_states(page) == apply_review(lines, file).splits["train"][0].states
    typed = [
        " a \t b ",
        "None",
        "Not  mentioned",
        "",
        "Don’t care",
        "do n't care",
        "dont care",
        "do not care",
        "e\u0301",
    ]
    assert [value or NONE for value in page.evaluate("t => t.map(canonical)", typed)] == [*map(canonical_value, typed)]


def test_an_edit_can_be_held_to_one_turn(page, file):
    page.keyboard.type("eno")
    for key in ("Tab", "Tab", "Space", "Enter"):  # The first Tab completes the value.
        page.keyboard.press(key)
    assert [state.get("area") for state in states(page, file, "d1")] == [None, "north", "east", "east"]


def test_candidates_are_offered_and_a_new_value_or_slot_needs_a_confirmation(page, file):
    page.keyboard.type("est")
    expect(page.locator("#value-candidates li")).to_have_text(["west", "east"])
    page.fill("#value", "nroth")
    page.keyboard.press("Enter")
    expect(page.locator("#modal-title")).to_have_text("area has no value “nroth”")
    assert decided(page) == {}
    page.keyboard.type("\neuptown\n\n")
    assert decided(page) == {("d1", 1, "area"): "north"}, "Enter takes the near value, and never adds a new one"
    page.keyboard.type("\nnsparking\nyes\n")
    expect(page.locator("#modal-title")).to_have_text("This corpus has no slot “parking”")
    page.keyboard.type("n")
    assert states(page, file, "d2")[0] == {"area": "uptown"}
    assert states(page, file, HOSTILE)[0] == {HOSTILE: HOSTILE, "parking": "yes"}


def test_one_gesture_makes_one_decision(page):
    page.dblclick("#accept")
    assert len(decided(page)) == 1
    for count, key in enumerate(["a", "r", "Enter"], start=2):
        page.focus("#accept")
        for _ in range(4):
            page.keyboard.down(key)
        page.keyboard.up(key)
        assert len(decided(page)) == count
    for _ in range(3):
        page.keyboard.down("e")
    page.keyboard.up("e")
    expect(page.locator("#value")).to_have_value("cheap")


def test_a_typed_edit_is_kept_by_accept_and_lost_to_no_other_click(page):
    page.keyboard.type("enorth")
    for target in ("#next", "#reject", "#rows li:nth-child(3)", "#export"):
        page.click(target)
        expect(page.locator("#status")).to_contain_text("not saved yet")
    page.click("#accept")
    assert decided(page) == {("d1", 1, "area"): "north"}


def test_keys_go_on_working_after_a_menu(page):
    page.click("#show-filter")
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(page.locator("#show-filter")).to_have_value("open")
    page.keyboard.press("ArrowDown")
    page.keyboard.type("a")
    page.focus("#slot-filter")
    page.keyboard.type("a")
    assert [name for name, _, _ in decided(page)] == ["d2", HOSTILE]
    expect(page.locator("#show-filter")).to_have_value("open")
    expect(page.locator("#slot-filter")).to_have_value("")


def test_undo_brings_its_row_into_sight_whatever_the_filters_have_become(page):
    page.select_option("#show-filter", "open")
    page.keyboard.press("End")
    page.keyboard.type("a")
    page.select_option("#slot-filter", "price")
    page.keyboard.type("u")
    expect(page.locator("#rows [aria-selected=true]")).to_contain_text("d1, turn 2")
    expect(page.locator("#rows [aria-selected=true]")).to_be_in_viewport(ratio=0.9)
    expect(page.locator("#slot-filter")).to_have_value("")
    assert decided(page) == {}
    page.keyboard.press("Shift+U")
    assert decided(page) == {("d1", 2, "day"): "monday"}


def test_the_filters_agree_with_the_list_after_going_back(page):
    page.select_option("#slot-filter", "area")
    page.keyboard.type("j")
    page.select_option("#slot-filter", "day")
    page.goto("about:blank")
    for slot, listed, title in [("day", "1 suspect", "d1, turn 2"), ("area", "2 suspects", "d2, turn 0")]:
        page.go_back()
        expect(page.locator("#slot-filter")).to_have_value(slot)
        expect(page.locator("#listed")).to_have_text(listed)
        expect(page.locator("#title")).to_contain_text(title)


def test_a_rejection_is_put_in_plain_words_and_outlasts_a_reload(page, file):
    page.keyboard.type("rk")
    page.reload()
    expect(page.locator("#outcome")).to_have_text("You rejected the suggestion. It stays east in turns 1 to 3.")
    expect(page.locator("#rows li").first).to_contain_text("stays eastkept")
    assert [d[1:6] for d in apply_review(exported(page), file).history.decisions] == [("d1", 1, "area", "east", "east")]


def test_every_row_can_be_reached_by_scrolling_or_searching(page):
    assert page.locator("#rows li").count() < 40
    page.hover("#list")
    page.mouse.wheel(0, 10_000)
    page.click("#rows li:has-text('many149')")
    expect(page.locator("#title")).to_contain_text("many149")
    for search, found in [
        ("WORD77X", ["many77"]),
        ("d2", ["d2", "many2"]),
        ('monday "up n"', ["d2"]),
        ("北京", [HOSTILE]),
    ]:
        page.fill("#search", search)
        assert [text.split(",")[0].strip() for text in page.locator("#rows .where").all_text_contents()][:2] == found
    expect(page.locator(".here .user")).to_have_text(f"User{HOSTILE}")
    page.fill("#search", "giraffe")
    page.click("#search-all")
    expect(page.locator("#turns mark")).to_have_text("giraffe")


def test_like_suspects_are_seen_and_decided_together_and_undone_together(page):
    page.select_option("#slot-filter", "price")
    page.keyboard.type("g")
    expect(page.locator(".tick")).to_have_count(100)
    page.keyboard.type("jj a")
    assert decided(page) == {(f"many{n}", 0, "price"): "cheap" for n in range(100) if n != 1}
    page.keyboard.press("Shift+G")
    page.keyboard.type("r")
    assert list(decided(page).values()).count(None) == 51
    page.keyboard.type("uu")
    assert decided(page) == {}


def test_an_export_goes_on_in_another_browser(page):
    page.keyboard.type("cra" + "enew\nn")
    lines = exported(page).read_text().splitlines()
    page.evaluate("localStorage.clear()")
    page.reload()
    import_lines(page, *lines)
    page.keyboard.press("Enter")
    assert len(lines) == 5 and sorted(exported(page).read_text().splitlines()) == sorted(lines)


def test_an_import_shows_its_conflicts_and_takes_only_what_is_ticked(page):
    page.keyboard.type("aa")
    edit = {"turn": 0, "slot": "area", "label": None, "decision": "edit", "value": "east"}
    import_lines(
        page,
        SUSPECTS[0]._asdict() | {"decision": "reject"},
        edit | {"id": "d2"},
        edit | {"id": "many0"},
        edit | {"id": "many1", "value": "eats"},
        {"id": "d2", "decision": "checked"},
        edit | {"id": "many2", "label": "west"},
        edit | {"id": "gone"},
        SUSPECTS[5]._asdict(),
        "{broken",
    )
    expect(page.locator(".tick .heading")).to_have_text(
        [
            "area yours west, the file's east d1, turn 1",
            "area yours north, the file's east d2, turn 0",
            "area the file's eats many1, turn 0",
            "d2 differs in area",
        ]
    )
    expect(page.locator("#modal .warning")).to_contain_text("4 lines cannot be used")
    page.locator(".tick input").first.check()
    page.click("#modal-choices .primary")
    assert decided(page) == {("d1", 1, "area"): "east", ("d2", 0, "area"): "north", ("many0", 0, "area"): "east"}
    page.keyboard.type("u")
    assert decided(page) == {("d1", 1, "area"): "west", ("d2", 0, "area"): "north"}


def test_the_hint_applies_an_export_as_it_is_pasted_even_an_empty_one(page, file, tmp_path):
    program = f'assist-jax() {{ {shlex.quote(sys.executable)} -m assist_jax "$@"; }}; '
    for keys, area in [("", "east"), ("a", "west")]:
        page.keyboard.type(keys)
        (tmp_path / "decisions.jsonl").write_bytes(exported(page).read_bytes())
        pasted = ["bash", "-c", program + page.inner_text("#command")]
        subprocess.run(pasted, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(ROOT)}, check=True)
        assert read_file(file.with_suffix(".corrected.jsonl"))[0].states[1] == {"area": area}


def test_two_tabs_share_their_decisions(page):
    with page.context.new_page() as other:
        other.goto(page.url)
        other.keyboard.type("a")
        expect(page.locator("#count")).to_contain_text("1 of 154")


def test_a_browser_that_cannot_store_says_so_and_still_exports(page):
    page.evaluate("() => { Storage.prototype.setItem = () => { throw new Error('full'); }; }")
    page.keyboard.type("a")
    expect(page.locator("#problem")).to_contain_text("Export them before you close")
    assert json.loads(exported(page).read_text())["decision"] == "accept"


def test_a_page_without_suspects_or_without_all_dialogues_is_still_of_use(page, file):
    page.goto(write_page(file.with_name("part.html"), Audited.of_file(file, None, TableOptions()), [], most=2))
    expect(page.locator("header .warning").first).to_contain_text("holds 2 of 154 dialogues")
    page.keyboard.type("arecgu")
    page.click("#search-all")
    page.keyboard.type("c")
    expect(page.locator("#title")).to_contain_text("d2")


@pytest.mark.parametrize("kept_in", ["browser_storage.json", "decisions.jsonl"])
def test_what_the_first_release_stored_opens_and_applies(page, file, kept_in):
    review = STORED / "review"
    suspects = [Suspect(**json.loads(line)) for line in (review / "suspects.jsonl").read_text().splitlines()]
    page.goto(write_page(file.with_name("old.html"), Audited.of_folder(STORED / "data", "train"), suspects))
    if kept_in == "decisions.jsonl":
        import_lines(page, (review / kept_in).read_text())
        page.click("text=Tick all")
        page.click("#modal-choices .primary")
    else:
        page.evaluate("kept => void Object.assign(localStorage, kept)", json.loads((review / kept_in).read_text()))
        page.reload()
    expect(page.locator("#count")).to_contain_text("5 of")
    assert apply_review(exported(page), STORED / "data").splits["train"] == read_file(review / "corrected.jsonl")
