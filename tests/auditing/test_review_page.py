"""The review page in a real browser: what a reviewer does there, and what `--apply` then writes."""

import json
import os
import shlex
import subprocess
import sys
from itertools import product
from pathlib import Path

import pytest
from browser import HOSTILE, chromium, watched
from playwright.sync_api import expect
from reviewing import LISTED_LABELS, as_states, write_page
from support import ROOT, write_prepared

from assist_jax.auditing.api import apply_review
from assist_jax.auditing.audited import Audited
from assist_jax.auditing.suspects import Suspect
from assist_jax.corpus import jsonl
from assist_jax.corpus.readers import read_file
from assist_jax.dialogue import NONE, Dialogue, Turn, canonical_value
from assist_jax.options import TableOptions

STORED = Path(__file__).parents[1] / "stored"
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


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    path = tmp_path_factory.mktemp("review") / "my $turns; 'x'.jsonl"
    jsonl.write(path, CORPUS)
    return path


@pytest.fixture(scope="module")
def tab(file):
    url = write_page(
        file.with_name("review.html"), Audited.of_file(file, None, TableOptions()), SUSPECTS, title=HOSTILE
    )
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
    return as_states(page.evaluate(LISTED_LABELS))


def areas(page, file):
    """The areas of d1, which must be the same on the page and in what its export writes."""
    page.evaluate("view.goToCell({id: 'd1', turn: 1, slot: 'area'})")
    assert shown_states(page) == states(page, file, "d1")
    return [state.get("area") for state in shown_states(page)]


def exported_lines(page):
    return [json.loads(line) for line in exported(page).read_text().splitlines()]


def save_edit(page, one_turn):
    page.keyboard.type("e")
    page.set_checked("#one-turn", one_turn)
    page.press("#value", "Enter")


def as_new_reviewer(page, url=None):
    page.evaluate("localStorage.clear()")
    url = url or page.url
    page.goto("about:blank")
    page.goto(url)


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


def test_the_page_reads_a_typed_value_as_apply_does(page):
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


def test_rejecting_an_accepted_suspect_brings_its_label_back(page, file):
    page.keyboard.type("akr")
    assert [line["decision"] for line in exported_lines(page)] == ["reject"]
    assert areas(page, file) == [None, "east", "east", "east"]


def test_this_turn_only_narrows_an_accepted_fix_and_leaves_nothing_behind(page, file):
    page.keyboard.type("ak")
    save_edit(page, one_turn=True)
    assert areas(page, file) == [None, "west", "east", "east"] and decided(page) == {("d1", 1, "area"): "west"}
    page.keyboard.type("e")
    expect(page.locator("#one-turn")).to_be_checked()
    page.keyboard.press("Escape")
    save_edit(page, one_turn=False)
    assert areas(page, file) == [None, "west", "west", "west"]
    page.keyboard.type("u")
    page.keyboard.type("d")
    assert areas(page, file) == [None, "east", "east", "east"] and decided(page) == {}


def test_a_rejection_under_a_fix_neither_ends_it_nor_outlives_it(page, file):
    suspects = [SUSPECTS[0], Suspect("d1", 2, "area", "east", "north", 0.8)]
    page.goto(write_page(file.with_name("under.html"), Audited.of_file(file, None, TableOptions()), suspects))
    page.keyboard.type("ar")
    expect(page.locator("#outcome")).to_have_text("You rejected the suggestion. The fix at turn 1 makes it west.")
    assert [line["decision"] for line in exported_lines(page)] == ["accept", "reject"]
    assert areas(page, file) == [None, "west", "west", "west"]
    page.keyboard.type("d")
    assert areas(page, file) == [None, "east", "east", "east"]


@pytest.mark.parametrize("keys", ["d", "a"])
def test_dropping_or_changing_a_decision_unmarks_its_dialogue(page, keys):
    page.keyboard.type("crk" + keys)
    expect(page.locator("#status")).to_contain_text("d1 must be checked again")
    assert "checked" not in [line["decision"] for line in exported_lines(page)]
    page.keyboard.type("u")
    expect(page.locator("#count")).to_contain_text("1 dialogue checked")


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
    assert [name for name, _, _ in decided(page)] == ["d2"]
    expect(page.locator("#show-filter")).to_have_value("open")


@pytest.mark.parametrize("reached_by", ["keyboard", "mouse", "closed menu"])
def test_typing_in_a_menu_chooses_from_it_and_decides_nothing(page, reached_by):
    if reached_by == "keyboard":
        page.keyboard.type("f")
        page.keyboard.press("Tab")
    else:
        page.click("#slot-filter" if reached_by == "mouse" else "label:has(#slot-filter)", position={"x": 5, "y": 5})
    page.keyboard.type("area\n")
    expect(page.locator("#slot-filter")).to_have_value("area")
    assert decided(page) == {}
    page.keyboard.type("a")
    assert decided(page) == {("d1", 1, "area"): "west"}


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
    expect(page.locator("#outcome")).to_have_text("You rejected the suggestion. It stays east in turn 1.")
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
        edit | {"id": "many3", "text_digest": "another"},
        {"id": "many3", "decision": "checked"},
        SUSPECTS[5]._asdict(),
        "{broken",
    )
    expect(page.locator(".tick .heading")).to_have_text(["area d1", "area d2", "area eats many1, turn 0"])
    expect(page.locator("#modal .warning")).to_contain_text("6 lines cannot be used")
    page.locator(".tick input").first.check()
    page.click("#modal-choices .primary")
    assert decided(page) == {("d1", 1, "area"): "east", ("d2", 0, "area"): "north", ("many0", 0, "area"): "east"}
    page.keyboard.type("u")
    assert decided(page) == {("d1", 1, "area"): "west", ("d2", 0, "area"): "north"}


def test_a_conflict_that_spans_turns_is_shown_in_both_directions(page, file):
    fix = {"id": "d1", "turn": 0, "slot": "day", "label": None, "decision": "edit", "value": "friday"}
    rejection = SUSPECTS[-1]._asdict() | {"decision": "reject"}
    for mine, theirs, sides in [(fix, rejection, ["friday", "empty"]), (rejection, fix, ["empty", "friday"])]:
        for is_ticked in (False, True):
            as_new_reviewer(page)
            for line in (mine, theirs):
                page.keyboard.press("Enter")
                import_lines(page, line)
            expect(page.locator(".side")).to_have_text(
                [f"{name}: {value} in turns 0 to 2" for name, value in zip(["Yours", "Theirs"], sides, strict=True)]
            )
            page.set_checked(".tick input", is_ticked)
            page.click("#modal-choices .primary")
            days = [state.get("day", "empty") for state in states(page, file, "d1")]
            assert days == [sides[is_ticked]] * 3 + ["friday"]


def test_an_import_does_not_widen_a_fix_that_is_held_to_one_turn(page, file):
    save_edit(page, one_turn=True)
    import_lines(page, SUSPECTS[0]._asdict() | {"decision": "accept"})
    expect(page.locator(".side").first).to_have_text("Yours: west in turn 1, east in turns 2 to 3")
    page.keyboard.press("Enter")
    assert areas(page, file) == [None, "west", "east", "east"]


@pytest.mark.parametrize("is_ticked", [False, True])
def test_their_mark_is_taken_only_with_the_labels_that_they_saw(page, file, is_ticked):
    page.keyboard.type("a")
    import_lines(page, {"id": "d1", "decision": "checked"})
    page.set_checked(".tick input", is_ticked)
    page.click("#modal-choices .primary")
    assert apply_review(exported(page), file).splits.get("dev", []) == CORPUS[:is_ticked]


@pytest.mark.parametrize("kind", ["file", "folder"])
def test_the_command_on_the_page_adds_each_review_to_the_last(page, file, tmp_path, kind):
    def paste():
        (tmp_path / "decisions.jsonl").write_bytes(exported(page).read_bytes())
        program = f'assist-jax() {{ {shlex.quote(sys.executable)} -m assist_jax "$@"; }}; '
        pasted, env = ["bash", "-c", program + page.inner_text("#command")], os.environ | {"PYTHONPATH": str(ROOT)}
        return subprocess.run(pasted, cwd=tmp_path, env=env, capture_output=True, text=True)

    original = file.with_name(f"{kind} {file.name}")
    jsonl.write(original, CORPUS) if kind == "file" else write_prepared(original, {"train": CORPUS})
    audited = (
        Audited.of_file(original, None, TableOptions()) if kind == "file" else Audited.of_folder(original, "train")
    )
    url = write_page(file.with_name("pasted.html"), audited, SUSPECTS)
    for keys, status in [("a", 0), ("ja", 0), ("r", 2)]:
        as_new_reviewer(page, url)
        page.keyboard.type(keys)
        assert (done := paste()).returncode == status, done.stderr
    assert "dialogue d1, turn 1: area is east" in done.stderr
    copy = read_file(audited.beside if kind == "file" else audited.beside / "train.jsonl")
    assert (copy[0].states[1], copy[1].states[0]) == ({"area": "west"}, {"area": "north"})


@pytest.mark.parametrize("of_copy", [False, True])
def test_a_later_page_begins_with_what_was_applied_and_may_change_it(page, file, of_copy):
    jsonl.write(original := file.with_name(f"later{of_copy}.jsonl"), CORPUS)
    review = [
        SUSPECTS[0]._asdict(),
        SUSPECTS[-1]._asdict() | {"decision": "reject"},
        {"id": "d1", "decision": "checked"},
    ]
    copy = Path(apply_review(review, original, save=True).summary["out"])
    audited = Audited.of_file(copy if of_copy else original, None, TableOptions())
    page.goto(write_page(file.with_name("later.html"), audited, [SUSPECTS[-1]]))
    expect(page.locator("#check")).to_contain_text("Checked")
    assert shown_states(page) == read_file(copy)[0].states
    page.keyboard.type("a")
    page.reload()
    better = apply_review(exported(page), audited.path, save=True)
    assert shown_states(page) == better.splits["train"][0].states
    assert shown_states(page)[2] == {"area": "west", "day": "monday"}


def test_the_browser_keeps_apart_two_corpora_with_the_same_ids_and_labels(page, file):
    page.keyboard.type("a")
    others = [Dialogue(d.id, tuple(Turn("", "other words", state) for state in d.states)) for d in CORPUS]
    page.goto(write_page(file.with_name("other.html"), Audited(file.with_name("other"), "", others), SUSPECTS))
    assert decided(page) == {}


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
    assert exported_lines(page) == [] and apply_review(exported(page), file).splits["train"] == CORPUS
    page.click("#search-all")
    page.keyboard.type("c")
    expect(page.locator("#title")).to_contain_text("d2")


@pytest.mark.parametrize(
    ("release", "kept_in", "most"),
    [*product(["v1", "v2"], ["browser_storage.json", "decisions.jsonl"], [1000]), ("v2", "browser_storage.json", 2)],
)
def test_what_a_release_stored_opens_and_applies(page, file, kept_in, release, most):
    review, data = STORED / release / "review", STORED / release / "data"
    suspects = [Suspect(**json.loads(line)) for line in (review / "suspects.jsonl").read_text().splitlines()]
    page.goto(write_page(file.with_name("old.html"), Audited.of_folder(data, "train"), suspects, most))
    if kept_in == "decisions.jsonl":
        import_lines(page, (review / kept_in).read_text())
        for box in page.locator(".tick input").all():
            box.check()
        page.click("#modal-choices .primary")
    else:
        page.evaluate("kept => void Object.assign(localStorage, kept)", json.loads((review / kept_in).read_text()))
        page.reload()
    page.reload()
    assert apply_review(exported(page), data).splits == apply_review(review / "decisions.jsonl", data).splits
