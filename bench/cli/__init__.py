"""The command line: a module per command, each of which parses, calls the library and prints.

A command's module imports the library inside its function, so that help stays instant.
"""

import importlib
from typing import Any

import click

from bench.common.errors import BenchError

COMMANDS = (
    "demo", "systems", "tasks", "run", "evaluate", "table", "compare", "ensemble", "submit",
    "leaderboard", "data", "new", "check",
)  # fmt: skip


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        return importlib.import_module(f"bench.cli.{name}").command if name in COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BenchError as error:
            raise click.ClickException(str(error)) from None
        except BrokenPipeError:
            raise  # click ends quietly on this one
        except OSError as error:
            where = f"{error.filename}: " if error.filename else ""
            raise click.ClickException(f"{where}{error.strerror or error}") from None


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="dcase-bench")
def main() -> None:
    """Benchmark anomalous sound detection systems under the rules of DCASE Challenge Task 2."""
