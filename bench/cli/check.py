from typing import Any

import click

from bench.cli import options


@click.command("check", short_help="Test a system against the rules.")
@click.argument("system")
@options.settings
@options.device
@options.table_format
def command(style: str, **how: Any) -> None:
    """Test SYSTEM, at its quick preset, on simulated data of 2021 and 2023."""
    from bench.reporting.formats import frame_text
    from bench.running.conformance import check

    report = check(**how)
    shown = report.assign(result=report.passed.map({True: "ok", False: "FAILED"}))
    columns = ["system", "task", "rule", "result"]
    click.echo(frame_text(report if style in ("csv", "json") else shown[columns], style))
    if not report.passed.all():
        raise click.ClickException("\n".join(dict.fromkeys(report.advice[~report.passed])))
