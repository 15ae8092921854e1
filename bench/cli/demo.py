import tempfile
from pathlib import Path

import click

from bench.cli import options
from bench.common.messages import note

SYSTEMS = ("ae-mse", "ae-mahalanobis", "spectral-knn")
TASK = "2023-dev"


@click.command("demo", short_help="The whole flow on simulated data, in under a minute.")
@click.option("--out", type=options.FOLDER, help="Keep the data and the runs in this folder.")
@options.table_format
def command(out: Path | None, style: str) -> None:
    """Simulate a small data set, run three systems on it and print the official table."""
    from bench.cli.run import show
    from bench.data.simulation import simulate
    from bench.running.runs import run

    with tempfile.TemporaryDirectory(prefix="dcase-bench-demo-") as scratch:
        folder = out or Path(scratch)
        note(f"Simulating {TASK}, then running {', '.join(SYSTEMS)} at the quick preset.")
        data = simulate(folder / "data", TASK, train_clips=40, test_clips=12, seconds=2)
        show(run(SYSTEMS, TASK, data, preset="quick", out=folder / "runs"), style)
    note("Next: `dcase-bench systems` lists the systems, and `dcase-bench new NAME` starts yours.")
