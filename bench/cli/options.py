"""Options that several commands share."""

from pathlib import Path

import click

FOLDER = click.Path(file_okay=False, path_type=Path)

task = click.option(
    "--task", required=True, metavar="TASK", help="Such as 2023-dev; `tasks` lists them."
)
machines = click.option(
    "--machine", "machines", multiple=True, metavar="NAME", help="Only this machine (repeatable)."
)
labels = click.option(
    "--labels", type=FOLDER, help="For eval tasks: the ground_truth_* folders, or their parent."
)
plots = click.option("--plots", type=FOLDER, help="Also draw pictures into this folder.")
table_format = click.option(
    "--format",
    "style",
    type=click.Choice(["table", "markdown", "latex", "csv", "json"], case_sensitive=False),
    default="table",
    show_default=True,
)
device = click.option("--device", metavar="cpu|cuda|cuda:N", help="[default: the best present]")


def _assignments(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> dict:
    from bench.plugin.settings import split_assignments

    pairs = [f"{key}={value}" for text in given for key, value in split_assignments(text).items()]
    return split_assignments(",".join(pairs)) if pairs else {}


settings = click.option(
    "--set",
    "settings",
    multiple=True,
    callback=_assignments,
    metavar="KEY=VALUE",
    help="For every named system that has the setting (repeatable).",
)
