"""The code in the manual runs as it is printed."""

import re
from pathlib import Path

import pytest

import bench

DOCS = Path(__file__).parents[1] / "docs"


def examples(page):
    return re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize("number", [0, 1])
def test_the_guides_plugins_pass_check(tmp_path, number):
    (tmp_path / "example.py").write_text(examples("writing-a-system.md")[number])
    assert bench.check(tmp_path / "example.py", device="cpu").query("not passed").empty


def test_the_python_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(examples("commands.md")[0], names := {})
    assert names["runs"].scores.system.tolist() == ["spectral-knn", "spectral-knn:density=0"]
    assert (names["runs"].scores.score > 0.6).all()


def test_the_demo_ends_in_a_table_of_systems_that_learned(cli):
    *_, overall = cli("demo").stdout.split("All machines")
    scores = re.findall(r"^(\S+) .* (\d+\.\d\d)  .*simulated$", overall, re.MULTILINE)
    assert {name for name, _ in scores} == {"ae-mse", "ae-mahalanobis", "spectral-knn"}
    assert all(float(score) > 60 for _, score in scores)
