"""The boards of one task as a Markdown page."""

from collections.abc import Iterator

from bench.reporting.boards.board import ABOUT, Board, Group
from bench.reporting.boards.rows import Row
from bench.reporting.formats import Figure, bounds, escape, percent, plus_minus, remarks
from bench.reporting.tables import legend, marked_table


def markdown_page(boards: list[Board]) -> str:
    parts = [f"# Leaderboard: {boards[0].scope.page}", ABOUT]
    for board in sorted(boards, key=lambda board: not board.measured):
        parts += [f"## {escape(board.scope.machine or 'All machines', 'markdown')}"]
        parts += [escape(board.rule, "markdown")]
        for group in board.groups:
            parts += _group(board, group)
    marks = legend(mark for board in boards for row in board.rows for mark in row.marks)
    parts.append("\n".join(f"- {line}" for line in marks))
    return "\n\n".join(filter(None, parts)) + "\n"


def _group(board: Board, group: Group) -> Iterator[str]:
    header = ["#", "System", "Score", "95% interval", *board.metrics, "Seeds", "Pretraining"]
    header += ["Tuned", "Parameters", "Time", "Hardware" if group.measured else "Source", "Marks"]
    yield f"### {group.title}"
    yield marked_table(header, [[_cells(board, group, row) for row in group.rows]], "markdown")
    detailed = [row for row in group.rows if row.machines]
    machines = list(dict.fromkeys(machine for row in detailed for machine in row.machines))
    if len(machines) > 1:
        rows = [[row.name, *(_score_on(row, machine) for machine in machines)] for row in detailed]
        yield marked_table(["Score by machine", *machines], [rows], "markdown")
    texts = ((row.name, " ".join((*row.gaps, *row.notes))) for row in group.rows)
    notes = (f"{name}: {text}" for name, text in texts if text)
    yield "\n".join(f"- {remarks([line], 'markdown')}" for line in notes)


def _cells(board: Board, group: Group, row: Row) -> list[object]:
    metrics = [percent(metric.mean) for metric in row.metrics] or [""] * len(board.metrics)
    figures = map(Figure, (plus_minus(*row.score), bounds(row.interval), *metrics))
    facts = [row.seeds or "", row.pretraining, row.tuned, Figure(row.size), Figure(row.time)]
    return [group.rank(row) or "", row.name, *figures, *facts, row.origin, ", ".join(row.marks)]


def _score_on(row: Row, machine: str) -> Figure:
    return Figure(plus_minus(*row.machines[machine][-1]) if machine in row.machines else "–")
