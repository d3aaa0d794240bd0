"""A study's CSV and LaTeX."""

import csv

import pytest

from assist_jax import UserError
from assist_jax.storage import write_json
from assist_jax.storage.ownership import check_study_folder
from assist_jax.studies.findings import Chart, Findings


def test_numbers_stay_numbers_and_text_stays_text(tmp_path):
    row = {"user": "=1+1 \\input{x} 5%", "vs noisy": {"gain": -1.5, "low": -2.25, "high": 0.5}, "runs": [{}]}
    charts = [Chart("JGA", {"JGA": {"a": 1.0}})]
    Findings({"Rate (%)": [row], "More": [{"n": 1}]}, charts, ["Ours: my_bert\n\\bye"]).write(tmp_path, "main", {})
    assert list(csv.reader((tmp_path / "table.csv").read_text().splitlines())) == [
        ["user", "vs noisy", "vs noisy low", "vs noisy high"],
        ["'" + row["user"], "-1.5000", "-2.2500", "0.5000"],
    ]
    latex = (tmp_path / "table.tex").read_text()
    for text in (r"Rate (\%)", r"=1+1 \textbackslash{}input\{x\} 5\% &", r"my\_bert \textbackslash{}bye"):
        assert text in latex
    assert (tmp_path / "table-2.csv").read_text() == "n\n1\n"

    check_study_folder(tmp_path)
    Findings({"Rate (%)": [row]}, charts).write(tmp_path, "main", {})
    assert not (tmp_path / "table-2.csv").exists()


def test_a_users_csv_beside_an_earlier_releases_study_is_not_replaced(tmp_path):
    write_json(tmp_path / "table.json", "study", {})
    (tmp_path / "table.csv").write_text("mine\n")
    with pytest.raises(UserError, match=r"table\.csv exists"):
        check_study_folder(tmp_path)
