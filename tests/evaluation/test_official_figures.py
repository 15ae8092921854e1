"""Real score files against the tables that the organisers' code wrote for them."""

import csv
import hashlib
import json
import re

import pytest

from bench.evaluation.results import evaluate

SETS = ["2021-dev-ae", "2022-dev-ae"]
SETS += [f"2023-{role}-{score}" for role in ("dev", "eval") for score in ("mse", "mahalanobis")]


def official_table(folder):
    table = {}
    for path in folder.glob("result*.csv"):
        machine = "".join(re.findall(r"T2([A-Za-z]+)_test", path.name))
        for row in csv.reader(path.read_text().splitlines()):
            if len(row) == 1:
                machine = row[0]
            elif row and row[0] == "section":
                titles = row
            elif row and row[0].isdigit():
                cells = dict(zip(titles, row, strict=True))
                section, domain = cells.pop("section"), cells.pop("domain", "")
                for title, value in cells.items():
                    words = re.findall(r"\w+", f"{title} {domain}".lower().replace("score", ""))
                    table[machine, section, "_".join(words)] = float(value)
    return table


@pytest.mark.parametrize("name", SETS)
def test_score_and_every_row_match_the_official_code(name, real_data, cli):
    folder, task = real_data / "scores" / name, name.rsplit("-", 1)[0]
    [result] = json.loads(cli("evaluate", folder, "--task", task, "--format", "json").stdout)[
        "results"
    ]
    expected = json.loads((real_data / "scores/expected.json").read_text())[name]
    assert result["score"] == pytest.approx(expected, abs=1e-12)
    assert result["complete"]
    rows = result["rows"] + result["other_rows"]
    ours = {(row["machine"], row["section"], row["metric"]): row["value"] for row in rows}
    official = official_table(folder)
    if not any(folder.glob("decision*")):
        official = {key: value for key, value in official.items() if "auc" in key[2]}
    assert len(official) >= len(result["rows"]) >= 21
    assert {key: ours[key] for key in official} == pytest.approx(official, abs=1e-12)


def test_2021_eval_labels_give_the_official_evaluators_score(real_data, tmp_path):
    labels = real_data / "labels-2021"
    for path in (labels / "ground_truth_data").glob("*.csv"):
        machine, lines = path.name.split("_")[2], []
        for clip, label in csv.reader(path.read_text().splitlines()):
            noise = int(hashlib.sha256(f"{machine}/{clip}".encode()).hexdigest()[:8], 16) / 2**32
            lines.append(f"{clip},{round(noise + 0.3 * int(label), 2)}\n")
        name = path.name.replace("ground_truth", "anomaly_score")
        (tmp_path / name).write_text("".join(reversed(lines)))
    for given in (labels, labels / "ground_truth_data", real_data):
        [result] = evaluate(tmp_path, "2021-eval", labels=given)
        assert result.score == pytest.approx(0.6978690727136031, abs=1e-12)
        assert result.complete
