"""On a real Slurm, which DCASE_BENCH_TEST_SLURM says that the tests may use."""

import os
import subprocess

import pytest

from tests.plugins import centroid, scores_in
from tests.running.test_processes import expected, held, plugin, until  # noqa: F401

SLURM = ("--slurm", "--threads", "1", "--slurm-option", "time=10")
pytestmark = pytest.mark.xdist_group("slurm")


@pytest.fixture(autouse=True)
def slurm(need):
    need(os.environ.get("DCASE_BENCH_TEST_SLURM"), "Slurm: set DCASE_BENCH_TEST_SLURM")


def test_edited_queued_and_pre_empted_jobs_give_the_serial_scores(run, plugin, expected, tmp_path):  # noqa: F811
    (tmp_path / "out").rename(tmp_path / "serial")
    (tmp_path / "hold").touch()
    original = plugin.read_text()
    listed = run(plugin, *SLURM, "--slurm-option", "hold", "--slurm-setup", "echo set-up ran").json
    assert [row["state"] for row in listed] == ["queued"] * 2
    repeated = run(plugin, *SLURM).stderr
    assert "2 of 2 runs are already queued" in repeated
    assert "Submitted" not in repeated and "Reusing" not in repeated
    array = listed[0]["detail"].split()[2].partition("_")[0]
    plugin.write_text("raise SystemExit('edited while queued')")
    subprocess.run(["scontrol", "release", array], check=True)
    held(tmp_path, 2)
    plugin.write_text(original)
    subprocess.run(["scancel", "--signal=USR2", f"{array}_0"], check=True)  # as before a time-out
    log = tmp_path / f"out/.slurm/{array}_0_0_log.out"
    until(lambda: "Requeued job" in log.read_text())
    (tmp_path / "hold").unlink()
    assert run(plugin, *SLURM, "--wait").exit_code == 0
    assert scores_in(tmp_path / "out") == expected
    assert len((tmp_path / "steps").read_text().split()) == 2 * 60 + 1
    assert "set-up ran" in log.read_text()


def test_only_what_is_missing_is_submitted_again(run, tmp_path):
    body = "def fit(self, train): self.centre = 1 / (self.machine == 'fan' or MENDED.exists())"
    head = "from pathlib import Path\nMENDED = Path(__file__).with_name('mended')"
    path = centroid(tmp_path, body=body, head=head)
    assert run(path, *SLURM, "--wait").exit_code == 1
    assert [row["state"] for row in run(path, "--dry-run").json] == ["failed", "done"]
    (tmp_path / "mended").touch()
    again = run(path, *SLURM, "--wait")
    assert "Submitted 1 runs" in again.stderr
    assert len(again.json["results"][0]["rows"]) == 6


def test_an_option_that_slurm_refuses(run, tmp_path):
    result = run(centroid(tmp_path), "--slurm", "--slurm-option", "partition=nowhere")
    assert result.exit_code == 1
    assert "invalid partition" in result.stderr.lower()
