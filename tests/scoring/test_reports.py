"""Exported tables, and the HTML report in a real browser."""

import base64
import csv
import io
import json
import logging
import re

import pytest
from browser import HOSTILE, browsing, chromium
from playwright.sync_api import expect
from support import invoke

from assist_jax import score_predictions
from assist_jax.config import METRICS
from assist_jax.display.table import Table
from assist_jax.scoring import plots
from assist_jax.scoring.report import METRIC_NAMES
from assist_jax.scoring.tables import title

TABLE = Table(["name", "gain"], [["=SUM(A1)", -1.5], ["[a|b]_<c>\n100% & \\x", None]])


def test_csv_defuses_formulas_and_keeps_numbers():
    assert list(csv.reader(io.StringIO(TABLE.csv())))[1:] == [["'=SUM(A1)", "-1.50"], ["[a|b]_<c> 100% & \\x", ""]]


def test_markdown_and_latex_keep_text_as_text():
    assert TABLE.markdown().splitlines()[1::2] == ["| --- | ---: |", r"| \[a\|b\]\_\<c\> 100% \& \\x | - |"]
    assert r"{[}a\textbar{}b{]}\_\textless{}c\textgreater{} 100\% \& \textbackslash{}x & -- \\" in TABLE.latex()


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")

    def write(name, first, area="east"):
        dialogues = [{"id": HOSTILE, "turns": [{"system": HOSTILE, "user": "hello", "state": s} for s in first]}]
        dialogues += [{"id": f"d{n}", "turns": [{"user": f"word{n}", "state": {"area": "east"}}]} for n in range(40)]
        for dialogue in dialogues[-5:]:
            dialogue["turns"][0]["state"]["area"] = area
        (folder / name).write_text("\n".join(map(json.dumps, dialogues)))

    gold = [{"area": "east", "day": "friday"}, {"area": "east", "day": "friday", HOSTILE: HOSTILE}]
    write("gold.jsonl", gold)
    write("<b>perfect.jsonl", gold)
    flawed = [{"area": "east", "day": "monday"}, {"area": "east", "day": "monday", "stars": "4"}]
    write("flawed.jsonl", flawed, area="west")
    flags = [
        "--predictions=flawed.jsonl,<b>perfect.jsonl",
        "--gold=gold.jsonl",
        "--report=r.html",
        "--report_dialogues=30",
    ]
    done = invoke("score", *flags, cwd=folder)
    assert done.returncode == 0, done.stderr
    assert "GCA published" in done.stdout
    return folder / "r.html"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def tab(report, browser):
    with browsing(report.as_uri(), browser) as tab:
        yield tab


@pytest.fixture
def page(tab):
    tab.reload()
    return tab


def test_each_metric_is_spelled_out_where_it_first_appears(page):
    text = " ".join(page.inner_text("body").split())
    for metric in METRICS:
        after = text.partition(title(metric))[2]
        assert after.startswith(f" {METRIC_NAMES[metric][0]}"), metric


def test_the_systems_plots_by_slot_have_the_same_slots_and_scale(page):
    sources = page.locator("img[alt^='Mistaken changes']").evaluate_all("images => images.map(image => image.src)")
    perfect, flawed = (re.findall("<text.*</text>", base64.b64decode(s.partition(",")[2]).decode()) for s in sources)
    assert perfect == flawed, "every label and tick must have the same text at the same place"
    assert any(">stars<" in text for text in perfect), "only the flawed system predicts this slot"


def test_the_page_shows_tables_and_plots_and_keeps_text_as_text(page):
    expect(page.locator("#scores tbody td:first-child")).to_have_text(["<b>perfect", "flawed"])
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 6
    expect(page.locator(".dialogue h3").first).to_have_text(HOSTILE)
    expect(page.locator(".dialogue .system").first).to_have_text(f"System: {HOSTILE}")
    assert page.evaluate("window.broken") is None


def test_the_browser_marks_changes_and_filters_them(page):
    page.select_option("#system-filter", "flawed")
    expect(page.locator(".dialogue").first.locator(".kind")).to_have_text(["Correct", "Wrong", "Missed", "Overshot"])
    expect(page.locator("#count")).to_contain_text("holds 35 of 41")
    expect(page.locator(".dialogue")).to_have_count(20)
    page.click("#more")
    expect(page.locator(".dialogue")).to_have_count(35)
    page.select_option("#kind-filter", "Wrong")
    wrong = ["Wrongday: gold friday, predicted monday", *["Wrongarea: gold east, predicted west"] * 5]
    expect(page.locator(".change")).to_have_text(wrong)
    page.select_option("#slot-filter", "stars")
    expect(page.locator(".dialogue")).to_have_count(0)
    page.select_option("#slot-filter", "area")
    page.select_option("#kind-filter", "Correct")
    page.fill("#search", "WORD7")
    expect(page.locator(".dialogue h3")).to_have_text(["d7"])


def test_a_disagreement_links_to_its_dialogue(page):
    page.click("summary:has-text('disagree most')")
    page.click("#disagreements .link")
    expect(page.locator(".dialogue h3")).to_have_text([HOSTILE])
    expect(page.locator("#system-filter")).to_have_value("flawed")


@pytest.mark.parametrize("leaves", [True, False], ids=["from another page", "from another section"])
def test_after_back_the_dialogues_are_those_of_the_named_system(report, browser, leaves):
    with browsing(report.as_uri(), browser) as page:
        page.click("nav >> text=Dialogues")
        page.select_option("#system-filter", "flawed")
        page.select_option("#slot-filter", "stars")
        if leaves:
            page.goto("about:blank")
        else:
            page.click("nav >> text=Scores")
            page.select_option("#system-filter", "<b>perfect")
        page.go_back()
        page.evaluate("new Promise(requestAnimationFrame)")
        expect(page.locator("#system-filter")).to_have_value("flawed" if leaves else "<b>perfect")
        expect(page.locator("#slot-filter")).to_have_value("stars" if leaves else "")
        expect(page.locator(".Overshot")).to_have_count(int(leaves))
        expect(page.locator(".dialogue")).to_have_count(1 if leaves else 20)


@pytest.fixture
def no_plots(monkeypatch):
    """Drawing them is most of a small report's time."""
    for plot in ("errors_by_slot", "errors_by_turn", "correlations"):
        monkeypatch.setattr(plots, plot, lambda *_: '<svg xmlns="http://www.w3.org/2000/svg"/>')


def write_states(path, **dialogues):
    turns = {name: [{"user": "hi", "state": state} for state in states] for name, states in dialogues.items()}
    path.write_text("\n".join(json.dumps({"id": name, "turns": own}) for name, own in turns.items()))


def test_the_browser_lists_the_dialogues_on_which_two_systems_differ(tmp_path, browser, no_plots):
    east, west, north = ({"area": area} for area in ("east", "west", "north"))
    cases = {  # The gold, and then the two systems.
        "right": ([east], [east], [{"Area": "EAST"}]),
        "same mistake": ([east], [west], [{"Area": "West"}]),
        "other mistake": ([east], [west], [north]),
        "late": ([east, east], [east, east], [{}, east]),
        "extra": ([east, {}], [east, {}], [east, {"day": "friday"}]),
    }
    for side, name in enumerate(("gold", "a", "b")):
        write_states(tmp_path / f"{name}.jsonl", **{case: states[side] for case, states in cases.items()})
    for limit, part in ((3, ""), (2, " This page holds 2 of 3; --report_dialogues sets that.")):
        flags = ["--predictions=a.jsonl,b.jsonl", "--gold=gold.jsonl", f"--report_dialogues={limit}"]
        done = invoke("score", *flags, f"--report={limit}.html", cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        with browsing((tmp_path / f"{limit}.html").as_uri(), browser) as page:
            page.select_option("#rival-filter", "b")
            expect(page.locator(".dialogue h3")).to_have_text(["other mistake", "late", "extra"][:limit])
            differences = [
                "area: gold eastWronga: westWrongb: north",
                "area: gold eastCorrecta: eastMissedb: none",
                "day: gold noneCorrecta: noneOvershotb: friday",
            ]
            expect(page.locator(".difference")).to_have_text(differences[:limit])
            count = f"{limit} differences in {limit} of {limit} dialogues on which the two differ.{part}"
            expect(page.locator("#count")).to_have_text(count)
            page.select_option("#kind-filter", "mistake")
            expect(page.locator(".dialogue h3")).to_have_text(["other mistake"])
            page.select_option("#system-filter", "b")
            expect(page.locator("#rival-filter option")).to_have_text(["-", "a"])


def test_the_page_has_every_warning_of_the_terminal_even_a_silenced_one(tmp_path, browser, caplog, no_plots):
    rows = {
        "a": [{"id": "d1", "gold": {"area": "east"}, "pred": {"area": "east", "<i>": "x"}}],
        "b": [{"id": "é", "gold": {"area": "west"}, "pred": {"area": "east"}}],
    }
    paths = [tmp_path / f"{name}.json" for name in rows]
    for path, own in zip(paths, rows.values(), strict=True):
        path.write_text(json.dumps(own, ensure_ascii=False), encoding="cp1252")
    done = invoke("score", f"--predictions={paths[0]},{paths[1]}", f"--report={tmp_path / 'told.html'}")
    told = [line.removeprefix("warning: ") for line in done.stderr.splitlines() if line.startswith("warning: ")]
    assert all(any(words in line for line in told) for words in ("not UTF-8", "schema lacks", "different gold"))
    with caplog.at_level(logging.ERROR, "assist_jax"):
        caplog.handler.setLevel(logging.NOTSET)
        score_predictions(paths, report=tmp_path / "silent.html")
    assert not [record for record in caplog.records if record.name == "assist_jax"]
    for name in ("told", "silent"):
        with browsing((tmp_path / f"{name}.html").as_uri(), browser) as page:
            expect(page.locator("p.warning:visible")).to_have_text(list(dict.fromkeys(told)))
            expect(page.locator("#rival-filter")).to_be_hidden()
