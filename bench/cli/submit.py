from pathlib import Path
from typing import Any

import click

from bench.cli import options

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command("submit", short_help="Write a challenge submission.")
@click.argument("runs", metavar="RUN...", nargs=-1, required=True, type=options.FOLDER)
@click.option("--label", required=True, metavar="LASTNAME_INSTITUTE", help="Names the systems.")
@options.own_task
@click.option("--report", type=FILE, help="The technical report, as PDF.")
@click.option("--meta", type=FILE, help="YAML to add to each system's metadata, such as authors.")
@click.option("--out", metavar="ZIP", help="By default LASTNAME_INSTITUTE_task2.zip.")
@options.labels
def command(runs: tuple[Path, ...], **how: Any) -> None:
    """Pack up to four complete runs on an eval task as the challenge's zip."""
    from bench.reporting.submission import submit

    click.echo(submit(runs, **how))
