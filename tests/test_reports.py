"""Exported tables, and the HTML report in a real browser."""

import base64
import csv
import io
import json
import re

import pytest
from browser import HOSTILE, browsing, chromium
from playwright.sync_api import expect
from support import invoke

from assist_jax.config import METRICS
from assist_jax.reports.glossary import METRIC_NAMES
from assist_jax.reports.score_tables import title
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
def tab(report):
    with chromium() as browser, browsing(report.as_uri(), browser) as tab:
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
