"""Exported tables, and the HTML report in a real browser."""

import csv
import io
import json

import pytest
from browser import HOSTILE, browsing
from playwright.sync_api import expect
from support import command

from assist_jax.reports.table import Table

TABLE = Table(["name", "gain"], [["=SUM(A1)", -1.5], ["[a|b]_<c>\n100% & \\x", None]])


def test_csv_defuses_formulas_and_keeps_numbers():
    assert list(csv.reader(io.StringIO(TABLE.csv())))[1:] == [["'=SUM(A1)", "-1.50"], ["[a|b]_<c> 100% & \\x", ""]]


def test_markdown_and_latex_keep_text_as_text():
    assert TABLE.markdown().splitlines()[1::2] == ["| --- | ---: |", r"| \[a\|b\]\_\<c\> 100% \& \\x | - |"]
    assert r"{[}a\textbar{}b{]}\_\textless{}c\textgreater{} 100\% \& \textbackslash{}x & -- \\" in TABLE.latex()


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")

    def write(name, first):
        dialogues = [{"id": HOSTILE, "turns": [{"system": HOSTILE, "user": "hello", "state": s} for s in first]}]
        dialogues += [{"id": f"d{n}", "turns": [{"user": f"word{n}", "state": {"area": "east"}}]} for n in range(40)]
        (folder / name).write_text("\n".join(map(json.dumps, dialogues)))

    gold = [{"area": "east", "day": "friday"}, {"area": "east", "day": "friday", HOSTILE: HOSTILE}]
    write("gold.jsonl", gold)
    write("<b>perfect.jsonl", gold)
    write("flawed.jsonl", [{"area": "east", "day": "monday"}, {"area": "east", "day": "monday", "stars": "4"}])
    flags = [
        "--predictions=flawed.jsonl,<b>perfect.jsonl",
        "--gold=gold.jsonl",
        "--report=r.html",
        "--report_dialogues=30",
    ]
    done = command("score", *flags, cwd=folder)
    assert done.returncode == 0, done.stderr
    assert "GCA published" in done.stdout
    return folder / "r.html"


@pytest.fixture
def page(report):
    with browsing(report.as_uri()) as page:
        yield page


def test_the_page_shows_tables_and_plots_and_keeps_text_as_text(page):
    expect(page.locator("#scores tbody td:first-child")).to_have_text(["<b>perfect", "flawed"])
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 6
    expect(page.locator(".dialogue h3").first).to_have_text(HOSTILE)
    expect(page.locator(".dialogue .system").first).to_have_text(f"System: {HOSTILE}")
    assert page.evaluate("window.broken") is None


def test_the_browser_marks_changes_and_filters_them(page):
    page.select_option("#system-filter", "flawed")
    expect(page.locator(".dialogue").first.locator(".kind")).to_have_text(["Correct", "Wrong", "Missed", "Overshot"])
    expect(page.locator("#count")).to_contain_text("holds 30 of 41")
    expect(page.locator(".dialogue")).to_have_count(20)
    page.click("#more")
    expect(page.locator(".dialogue")).to_have_count(30)
    page.select_option("#kind-filter", "Wrong")
    expect(page.locator(".change")).to_have_text(["Wrongday: gold friday, predicted monday"])
    page.select_option("#slot-filter", "area")
    expect(page.locator(".dialogue")).to_have_count(0)
    page.select_option("#kind-filter", "Correct")
    page.fill("#search", "WORD7")
    expect(page.locator(".dialogue h3")).to_have_text(["d7"])


def test_a_disagreement_links_to_its_dialogue(page):
    page.click("summary:has-text('disagree most')")
    page.click("#disagreements .link")
    expect(page.locator(".dialogue h3")).to_have_text([HOSTILE])
    expect(page.locator("#system-filter")).to_have_value("flawed")
