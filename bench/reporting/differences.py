"""A comparison as a table, and what it amounts to in plain words."""

import json
from itertools import groupby

from bench.evaluation.comparison import Comparison, Difference
from bench.reporting.formats import Figure, blocks_text, checked, percent, remarks, rows_text
from bench.reporting.tables import footnotes, marked_name


def render_comparison(comparison: Comparison, style: str = "table") -> str:
    results, differences = comparison.results, comparison.differences
    rows = [difference.as_dict() for difference in differences]
    if (style := checked(style)) == "csv":
        return rows_text(list(rows[0]), [list(row.values()) for row in rows], style)
    if style == "json":
        words = [line for d in differences if d.machine is None for line in verdict(d)]
        head = {"task": results.task.name, "rule": results.rule}
        return json.dumps(head | {"differences": rows, "verdicts": words}, indent=1)
    parts = [remarks([f"{results.task.name}: {results.rule}."], style)]
    for _, group in groupby(differences, key=lambda difference: difference.system):
        *machines, overall = group
        blocks = [[_row(d) for d in machines], [_row(overall)] if len(machines) > 1 else []]
        header = ["Machine", "A", "B", "B − A", "95% interval", "Better"]
        title = [f"A: {marked_name(overall.reference)}", f"B: {marked_name(overall.system)}"]
        table = blocks_text(header, blocks, style)
        parts += [remarks(title, style), table, remarks(verdict(overall), style)]
    notes = footnotes([differences[0].reference, *dict.fromkeys(d.system for d in differences)])
    if len({difference.machine for difference in differences}) > 2:
        notes.insert(0, "Each interval stands alone: by chance, one in twenty excludes zero.")
    return "\n\n".join(filter(None, [*parts, remarks(notes, style)]))


def verdict(overall: Difference) -> list[str]:
    system, reference = overall.system, overall.reference
    ours, theirs = system.name, reference.name
    if ours == theirs:
        ours, theirs = marked_name(system), marked_name(reference)
    span = f"95% interval {_span(overall)}"
    if overall.distinct:
        side = "higher" if overall.difference > 0 else "lower"
        points = percent(abs(overall.difference))
        lines = [f"{ours} scores {points} points {side} than {theirs} ({span})."]
    else:
        points = percent(overall.difference, "+")
        lines = [f"These two cannot be told apart: the difference is {points} points ({span})."]
    if single := [name for name, e in ((theirs, reference), (ours, system)) if len(e.seeds) == 1]:
        lines.append(
            f"With one seed, training variance is unmeasured for {' and '.join(single)}: "
            "another seed could change this."
        )
    if system.first.values.keys() != reference.first.values.keys():
        lines.append("Only the machines and sections that both have are compared.")
    if system.marks != reference.marks:
        lines.append("Their marks differ, so this is not a comparison between equals.")
    return lines


def _span(difference: Difference) -> str:
    return f"{percent(difference.low, '+')} to {percent(difference.high, '+')}"


def _row(d: Difference) -> list[object]:
    figures = percent(d.reference_score), percent(d.score), percent(d.difference, "+"), _span(d)
    better = "AB"[d.difference > 0] if d.distinct else "cannot tell"
    return [d.machine or "All", *map(Figure, figures), better]
