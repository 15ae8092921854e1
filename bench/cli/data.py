"""`data`: get, verify or make a task's recordings."""

from pathlib import Path

import click

from bench.cli import options
from bench.common.messages import note

folder = click.argument("folder", metavar="DIR", type=options.FOLDER)


@click.group("data")
def command() -> None:
    """Get, verify or make a task's recordings."""


@command.command()
@folder
@options.task
@options.machines
@click.option("--seed", default=0, show_default=True, help="Other recordings of the same machines.")
@click.option(
    "--train-clips", type=int, help="Source clips per section.  [default: 60; 2021, 2022: 30]"
)
@click.option(
    "--test-clips", type=int, help="Per section, domain and label.  [default: 20; 2021, 2022: 12]"
)
@click.option("--seconds", type=float, help="Length of a clip.  [default: about 3]")
def simulate(folder: Path, task: str, **choices: object) -> None:
    """Write a small simulated data set, laid out and named as the real one."""
    from bench.data.simulation import simulate

    simulate(folder, task, **choices)  # type: ignore[arg-type]
    note(f"Simulated {task} in {folder}.")
